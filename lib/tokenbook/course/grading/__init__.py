"""Grade exercise notebooks through nbval."""

from tokenbook.course.grading.gradebook import Gradebook, Report, grade_class
from tokenbook.course.grading.grader import grade_notebook
from tokenbook.course.grading.grades import CheckResult, Grade, write_csv

__all__ = [
    "CheckResult",
    "Grade",
    "Gradebook",
    "Report",
    "grade_class",
    "grade_notebook",
    "write_csv",
]
