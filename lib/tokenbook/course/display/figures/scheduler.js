// The scheduler's timeline: what each request does at each step of the engine, and the blocks held.
// data: {prompts, runs}. A run is {name, blocks, steps, replies}. Its steps are `StepTrace`s, which
// name a request by its place in `prompts`. A reply is a list of [step, piece of text].

const columns = Math.max(...data.runs.map((run) => run.steps.length));
const step = slider("Step", { min: 0, max: columns - 1, value: 0 }, draw);
const choice = menu("Run", data.runs.map((run) => run.name), draw);
const jump = button("Next preemption", () => {
  const steps = preemptions();
  step.set(steps.find((n) => n > step.value) ?? steps[0]);
});
const summary = statusLine();
const timeline = element("div", { class: "timeline" });
const legend = ["waiting", "prefill", "decode", "preempted"].map((state) =>
  element("span", {}, element("span", { class: `cell ${state}` }), state),
);
root.append(
  element("div", { class: "controls" }, step.node, choice.node, jump),
  element("div", { class: "legend" }, ...legend),
  timeline,
  summary,
);

function preemptions() {
  return data.runs[choice.value].steps.flatMap((trace, n) => (trace.preempted.length ? [n] : []));
}

/** What a request does in a step, or "" before it arrives and after it ends. */
function stateOf(id, trace) {
  if (!trace) return "";
  if (trace.preempted.includes(id)) return "preempted";
  if (trace.prefilled === id) return "prefill";
  if (trace.decoded.includes(id)) return "decode";
  return trace.waiting.includes(id) ? "waiting" : "";
}

/** A caption over a strip of one cell for each step. A click on a cell moves the slider there. */
function lane(caption, makeCell) {
  const cells = Array.from({ length: columns }, (_, n) => {
    const cell = makeCell(n);
    cell.classList.toggle("now", n === step.value);
    cell.classList.toggle("later", n > step.value);
    cell.addEventListener("click", () => step.set(n));
    return cell;
  });
  return element(
    "div",
    { class: "lane" },
    element("div", { class: "caption" }, ...caption),
    element("div", { class: "strip", "aria-hidden": "true" }, ...cells),
  );
}

function requestLane(run, id) {
  const pieces = run.replies[id].filter(([n]) => n <= step.value).map(([, piece]) => piece);
  const text = element(
    "bdi",
    {},
    element("span", { class: "muted" }, data.prompts[id]),
    element("b", {}, pieces.join("")),
  );
  return lane(
    [element("span", {}, `Request ${id}`), element("span", { class: "text" }, text)],
    (n) => element("span", { class: `cell ${stateOf(id, run.steps[n])}` }),
  );
}

function poolLane(run) {
  const held = (n) => run.steps[n]?.blocks_held ?? 0;
  const node = lane([`Blocks held: ${held(step.value)} of ${run.blocks}`], (n) => {
    const cell = element("span", { class: "cell held" });
    cell.style.setProperty("--height", `${(100 * held(n)) / run.blocks}%`);
    return cell;
  });
  node.classList.add("pool");
  return node;
}

function describe(run, trace) {
  if (!trace) return `All are done, after ${run.steps.length} steps.`;
  const done = run.replies.flatMap((reply, id) => (reply.at(-1)?.[0] === step.value ? [id] : []));
  const list = (label, ids) => (ids.length ? `${label}: ${ids.join(", ")}.` : "");
  const tokens = `${trace.chunk} token${trace.chunk === 1 ? "" : "s"}`;
  return [
    list("The pool was full. Preempted", trace.preempted),
    list("Decoding", trace.decoded),
    trace.prefilled === null ? "" : `Request ${trace.prefilled} prefills ${tokens}.`,
    list("Waiting", trace.waiting),
    list("Finished", done),
  ].join(" ");
}

function draw() {
  const run = data.runs[choice.value];
  timeline.replaceChildren(...data.prompts.map((_, id) => requestLane(run, id)), poolLane(run));
  summary.textContent = describe(run, run.steps[step.value]);
  jump.disabled = !preemptions().length;
}

draw();
