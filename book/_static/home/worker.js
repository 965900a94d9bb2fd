// The model runs here, off the page's thread, so that a long prompt never holds up typing.

import { Transformer } from "./transformer.js";
import { readWeights } from "./weights.js";

let model;

self.onmessage = ({ data }) => {
  if (data.weights) model = new Transformer(data.config, readWeights(data.weights));
  else self.postMessage(model.logits(data.ids));
};
