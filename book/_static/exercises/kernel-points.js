// Points from checks that ran on the local kernel, under `tokenbook book --serve`.
import { result, saveResult, standing } from "./work.js";

const DEFINITION = /^(?:def|class)\s+(\w+)|^(\w+)\s*(?::[^=\n]+)?=(?!=)/gm;

const defined = (source) => [...source.matchAll(DEFINITION)].map((found) => found[1] ?? found[2]);
const words = (source) => new Set(source.replace(/#.*/g, "").match(/\w+/g));

/** Whether `source` seems to give `name` a value: as a definition, a parameter or a variable. */
function assigned(name, source) {
  const introduced = `\\b(?:def|class|import|as)\\s+${name}\\b`;
  const listed = `(?:\\bdef\\s+\\w+\\(|\\b(?:for|lambda)\\b)[^:\\n]*?\\b${name}\\b(?![(.[])`;
  return new RegExp(`${introduced}|${listed}|\\b${name}\\b[\\w, )]*=(?!=)`).test(source);
}

/** Credit each check to the answer that the kernel last ran. `warn` hears why one is not. */
export function creditKernelChecks(set, cells, warn) {
  const ran = new Map(); // each answer as the kernel has it
  const everDefined = new Set();
  const cell = (id) => cells.find((each) => each.id === id);

  /** The answer, and the other answers whose names it uses and the check does not supply. */
  function basisOf(exercise) {
    const basis = new Map([[exercise.id, ran.get(exercise.id)]]);
    for (const source of basis.values()) {
      const used = words(source);
      for (const [id, other] of ran) {
        const names = defined(other).filter((name) => !exercise.given.includes(name));
        if (names.some((name) => used.has(name) && !assigned(name, source))) basis.set(id, other);
      }
    }
    return basis;
  }

  function credit(exercise, check, { passed, message }) {
    if (ran.get(exercise.id) !== cell(exercise.id).source) return;
    const basis = Object.fromEntries(basisOf(exercise));
    const code = Object.values(basis).join("\n");
    const used = [exercise.name, ...words(code)].filter((name) => !exercise.given.includes(name));
    const leftOver = used.find((name) => everDefined.has(name) && !assigned(name, code));
    if (passed && leftOver) {
      return warn(exercise, `No points: ${leftOver} is left over from an earlier run.`);
    }
    const last = standing(exercise).state === "checked" ? result(exercise) : {};
    if (last.checks?.[check.id]?.passed) return; // as in a grade, the best run of this code counts
    const verdict = { passed, message: passed ? "" : message.replace(/^✗ /, "").slice(0, 2000) };
    saveResult(exercise, { ...last.checks, [check.id]: verdict }, { ...last.basis, ...basis });
  }

  for (const exercise of set.exercises) {
    cell(exercise.id).addEventListener("ran", ({ detail: { source } }) => {
      ran.set(exercise.id, source);
      for (const name of defined(source)) everDefined.add(name);
    });
    for (const check of exercise.checks) {
      cell(check.id).addEventListener("checked", ({ detail }) => credit(exercise, check, detail));
    }
  }
}
