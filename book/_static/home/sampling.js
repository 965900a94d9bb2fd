// From logits to probabilities, and from probabilities to one token.

/** Probabilities that sum to 1. At a temperature of 0, the largest logit gets all of it. */
export function softmax(logits, temperature) {
  const largest = Math.max(...logits);
  const first = logits.indexOf(largest);
  const weights = new Float64Array(logits).map((logit, i) =>
    temperature ? Math.exp((logit - largest) / temperature) : Number(i === first),
  );
  const total = weights.reduce((sum, weight) => sum + weight);
  return weights.map((weight) => weight / total);
}

/** The token on which `draw`, from 0 to 1, falls when the probabilities are laid end to end. */
export function sample(probabilities, draw = Math.random()) {
  const token = probabilities.findIndex((probability) => (draw -= probability) < 0);
  return token >= 0 ? token : probabilities.findLastIndex(Boolean); // rounding left a sliver
}
