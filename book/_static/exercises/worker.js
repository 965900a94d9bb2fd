// The worker in which Python runs, so that the page stays alive and can stop it.

const at = (path) => new URL(path, import.meta.url).href;
const fail = (error) => postMessage({ failed: String(error?.message ?? error) });
let checkExercise;

// Pyodide fetches its own files, tells of no progress, and waits for ever if one is missing.
const plainFetch = self.fetch;
let loaded = 0;
self.fetch = async (...request) => {
  const name = String(request[0]).split("?")[0].split("/").pop();
  try {
    const response = await plainFetch(...request);
    if (!response.ok) throw new Error(`status ${response.status}`);
    count(response.clone().body.getReader()).catch(() => fail(`${name} was cut short`));
    return response;
  } catch (error) {
    fail(`${name}: ${error.message}`);
    throw error;
  }
};

async function count(reader) {
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    loaded += part.value.length;
    postMessage({ loaded });
  }
}

async function load(library) {
  const bytes = async (path) => (await fetch(at(path))).arrayBuffer();
  const [python, ...archives] = await Promise.all([
    import("../vendor/pyodide/pyodide.mjs").then(({ loadPyodide }) => loadPyodide()),
    bytes("../vendor/numpy.zip"),
    bytes(`library.zip?v=${library}`),
  ]);
  self.fetch = plainFetch;
  python.setStdin({ stdin: () => null });
  const extractDir = python.runPython("import site; site.getsitepackages()[0]");
  for (const archive of archives) python.unpackArchive(archive, "zip", { extractDir });
  python.runPython("import importlib; importlib.invalidate_caches(); import numpy.random");
  checkExercise = python.pyimport("tokenbook.course.publishing.page_checks").check_exercise;
  postMessage({ ready: true });
}

self.onmessage = ({ data }) => {
  if (data.library) return load(data.library).catch(fail);
  const report = (news) => postMessage({ news: JSON.parse(news) });
  try {
    postMessage({ reply: JSON.parse(checkExercise(JSON.stringify(data.request), report)) });
  } catch (error) {
    fail(error);
  }
};
