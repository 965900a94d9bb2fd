// The file that tokenbook/course/publishing/home_model.py writes.

/** Each weight by its name, as a Float32Array. A matrix has one row for each output. */
export function readWeights(buffer) {
  // A safetensors file is the length of a JSON header, the header, and then the tensors' bytes.
  const start = 8 + new DataView(buffer).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(buffer.slice(8, start)));
  const bytes = (name) => buffer.slice(...header[name].data_offsets.map((at) => start + at));
  const weights = {};
  for (const [name, { dtype, shape }] of Object.entries(header)) {
    if (dtype === "F32") {
      weights[name] = new Float32Array(bytes(name));
      continue;
    }
    const matrix = new Float32Array(new Int8Array(bytes(name)));
    new Float32Array(bytes(`${name}.scale`)).forEach((scale, row) => {
      for (let i = row * shape[1]; i < (row + 1) * shape[1]; i++) matrix[i] *= scale;
    });
    weights[name] = matrix;
  }
  return weights;
}
