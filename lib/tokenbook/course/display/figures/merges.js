// Step through BPE training on a short text.
// data.texts: [{name, labels, steps}]. `labels[id]` is a token's visible form. Step k holds the
// `words` (lists of ids) after k merges, and the `leaders`, [left, right, count], best first.

const step = slider("Merges made", { min: 0, max: 1, value: 0 }, draw);
const choice = menu("Text", data.texts.map((text) => text.name), restart);
const shown = element("div", { class: "words" });
const summary = statusLine();
const leaders = element("div", { class: "leaders" });

root.append(
  element(
    "div",
    { class: "controls" },
    step.node,
    button("Back", () => step.set(step.value - 1)),
    button("Merge", () => step.set(step.value + 1)),
    choice.node,
  ),
  shown,
  element(
    "p",
    { class: "muted" },
    element("span", { class: "token made" }, "just made"),
    " ",
    element("span", { class: "token next" }, "merged next"),
  ),
  summary,
  leaders,
);
restart();

function restart() {
  step.node.querySelector("input").max = data.texts[choice.value].steps.length - 1;
  step.set(0);
}

function draw() {
  const { labels, steps } = data.texts[choice.value];
  const { words, leaders: rows } = steps[step.value];
  const winner = step.value < steps.length - 1 ? rows[0] : null;
  const newest = step.value > 0 ? 255 + step.value : null;
  const chip = (id, kind = "") => element("span", { class: `token ${kind}` }, labels[id]);

  shown.replaceChildren(
    ...words.map((word) => {
      const next = new Set();
      word.forEach((id, i) => {
        if (winner && !next.has(i) && id === winner[0] && word[i + 1] === winner[1]) {
          next.add(i).add(i + 1);
        }
      });
      const kind = (id, i) => `${id === newest ? "made" : ""} ${next.has(i) ? "next" : ""}`;
      return element("span", { class: "word" }, ...word.map((id, i) => chip(id, kind(id, i))));
    }),
  );

  const length = `The text is ${words.flat().length} tokens long.`;
  if (winner) {
    const [left, right, count] = winner;
    const tie = rows[1]?.[2] === count ? ", and wins a tie by its lower ids" : "";
    summary.textContent =
      `${length} The pair “${labels[left]}” “${labels[right]}” occurs ${count} times${tie}. ` +
      `It becomes token ${256 + step.value}.`;
  } else {
    summary.textContent = `${length} No pair occurs twice, so training stops.`;
  }

  const most = steps[0].leaders[0]?.[2] ?? 1;
  leaders.replaceChildren(
    ...rows.flatMap(([left, right, count], i) => {
      const bar = element("span", { class: winner && i === 0 ? "bar best" : "bar" });
      bar.style.width = `${(80 * count) / most}%`;
      return [
        element("span", {}, chip(left), chip(right)),
        element("span", {}, bar, ` ${count}`),
      ];
    }),
  );
}
