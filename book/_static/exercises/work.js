// The learner's answers, the cells that they added in a notebook, and the points that those earned.
import { sum } from "./course.js";
import { names, read, write } from "./storage.js";

/** The learner's own text, or null. A blank is never stored, so a new wording can replace it. */
export function answer(exercise) {
  return read(`answer ${exercise.id}`)?.source ?? null;
}

export function saveAnswer(exercise, source) {
  if (source === (answer(exercise) ?? exercise.blank)) return;
  write(`answer ${exercise.id}`, source === exercise.blank ? null : { source });
}

export function reset(exercise) {
  write(`answer ${exercise.id}`, { source: null, discarded: answer(exercise) });
}

/** What the last reset took away, until the learner writes again. */
export function discarded(exercise) {
  return read(`answer ${exercise.id}`)?.discarded ?? null;
}

/**
 * Each is {id, type, source, order, beside, above}. It stands above or below the exercise whose id
 * is `beside`, or with none at the end of the set.
 */
export function addedCells(set) {
  return names(`added ${set.name} `)
    .map(read)
    .sort((a, b) => a.order - b.order);
}

export function saveAdded(set, cell) {
  write(`added ${set.name} ${cell.id}`, cell);
}

export function removeAdded(set, id) {
  write(`added ${set.name} ${id}`, null);
}

export function isStarted(set) {
  return set.exercises.some((exercise) => answer(exercise) !== null) || addedCells(set).length > 0;
}

/** All of the learner's code in a set, from the top, as {id, label, source}. */
export function codeCells(set) {
  const added = addedCells(set).filter((cell) => cell.type === "code");
  const near = (id, above) =>
    added
      .filter((cell) => cell.beside === id && cell.above === above)
      .map((cell) => ({ ...cell, label: `Added cell ${added.indexOf(cell) + 1}` }));
  const cells = set.exercises.flatMap((exercise) => [
    ...near(exercise.id, true),
    { id: exercise.id, label: exercise.label, source: answer(exercise) ?? exercise.blank },
    ...near(exercise.id, false),
  ]);
  return [...cells, ...near(null, false)];
}

/** `checks` has {passed, message} by a check's id, and `basis` each source that they rest on. */
export function saveResult(exercise, checks, basis) {
  write(`result ${exercise.id}`, { checks, basis, version: exercise.set.version });
}

export function result(exercise) {
  return read(`result ${exercise.id}`);
}

/**
 * Where an exercise stands. `state` is "blank", "unchecked", "checked", or why its result no longer
 * counts: the answer was "edited", a "helper" in another cell was, or the checks were "revised".
 * A result is kept all the same, so undoing an edit brings the points back.
 */
export function standing(exercise) {
  const state = stateOf(exercise, result(exercise));
  const checks = state === "checked" ? result(exercise).checks : {};
  const points = sum(exercise.checks, (check) => (checks[check.id]?.passed ? check.points : 0));
  return { state, points, done: points === exercise.points };
}

function stateOf(exercise, last) {
  if (!last) return answer(exercise) === null ? "blank" : "unchecked";
  const now = new Map(codeCells(exercise.set).map((cell) => [cell.id, cell.source]));
  const moved = Object.keys(last.basis).filter((id) => last.basis[id] !== now.get(id));
  if (moved.includes(exercise.id)) return answer(exercise) === null ? "blank" : "edited";
  if (moved.length) return "helper";
  return last.version === exercise.set.version ? "checked" : "revised";
}

/** The points that some exercises have earned, and the most that they could. */
export function total(exercises) {
  const points = sum(exercises, (exercise) => standing(exercise).points);
  return { points, most: sum(exercises, (exercise) => exercise.points) };
}
