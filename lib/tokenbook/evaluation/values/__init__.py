"""Parse the dates, numbers and quantities of English or Chinese text, for the grounding check."""
