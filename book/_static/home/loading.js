// Fetching the model, and talking to the worker that runs it.

export async function fetchFile(name, version) {
  const response = await fetch(new URL(`model/${name}?v=${version}`, import.meta.url));
  if (!response.ok) throw new Error(`${name}: HTTP ${response.status}`);
  return response;
}

/** The weights, which should have `size` bytes. `onProgress` hears what share has come. */
export async function fetchWeights(version, size, onProgress) {
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, stream) {
      onProgress((received += chunk.length) / size);
      stream.enqueue(chunk);
    },
  });
  const { body } = await fetchFile("weights.safetensors", version);
  const weights = await new Response(body.pipeThrough(counter)).arrayBuffer();
  if (received !== size) throw new Error(`the weights have ${received} bytes, not ${size}`);
  return weights;
}

/**
 * Start the model, and return a function that asks it for the logits after some ids.
 * Only the newest question is answered, so fast typing builds up no queue.
 */
export function startModel(config, weights, onLogits, onFailure) {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  let running = null;
  let wanted = null;
  function run() {
    running = wanted;
    if (running) worker.postMessage({ ids: running });
  }
  worker.onmessage = ({ data: logits }) => {
    if (running !== wanted) return run();
    running = null;
    onLogits(logits);
  };
  worker.onerror = (event) => {
    event.preventDefault();
    worker.terminate();
    onFailure(new Error(event.message ?? "its script did not load"));
  };
  worker.postMessage({ config, weights }, [weights]);
  return (ids) => {
    wanted = ids; // null withdraws the question
    if (!running) run();
  };
}
