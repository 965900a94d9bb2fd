// Which cells run, and in what order: a cell runs after those above it, as they now stand.
import { cells, notebookPath } from "../cells.js";
import { Kernel } from "./kernel.js";

const isSet = notebookPath.startsWith("exercises/");

/** A place in a message for a link to a cell. */
const at = (cell) => ({ cell });

export class Runner {
  #views;
  #say;
  #kernel = null;
  #queue = [];
  #current = null;
  #ran = new Map(); // what this kernel has run of each cell: {source, error}

  /** `views` has each cell's view. `say` gets the parts of a message at each change. */
  constructor(views, say) {
    this.#views = views;
    this.#say = say;
  }

  get busy() {
    return this.#current !== null;
  }

  get started() {
    return this.#kernel !== null;
  }

  /** Run a cell after those above it that need it. An answer is followed by its checks. */
  run(cell) {
    const place = cells.indexOf(cell);
    const above = cells.slice(0, place).filter((other) => !other.marks.grade && this.#isDue(other));
    const own = [cell];
    while (cell.marks.solution && cells[place + own.length]?.marks.grade) {
      own.push(cells[place + own.length]);
    }
    this.#add([...above, ...own]);
    this.#views.get(cell).waitFor(above.length);
  }

  runAll() {
    this.#add(cells);
  }

  async interrupt() {
    this.#drop();
    if (!this.#current) return;
    this.#current.interrupted = true;
    this.#say("Interrupting. If the cell does not stop, press Restart.");
    await this.#kernel?.interrupt().catch((error) => this.#say(error.message));
  }

  /** End the kernel. The next cell to run starts a new one. */
  end(reason) {
    this.#kernel?.end(reason);
    this.#drop();
    if (this.#current) this.#views.get(this.#current.cell).finish("Did not finish.");
    for (const cell of this.#ran.keys()) this.#views.get(cell).outdate();
    this.#kernel = this.#current = null;
    this.#ran.clear();
    this.#say(reason);
  }

  #isDue(cell) {
    if (this.#current?.cell === cell && this.#current.source === cell.source) return false;
    return this.#ran.get(cell)?.source !== cell.source;
  }

  #add(wanted) {
    for (const cell of wanted) {
      const isRunning = this.#current?.cell === cell && this.#current.source === cell.source;
      if (isRunning || this.#queue.includes(cell)) continue;
      this.#queue.push(cell);
      this.#views.get(cell).waitFor(0);
    }
    this.#queue.sort((a, b) => cells.indexOf(a) - cells.indexOf(b));
    if (!this.busy) this.#work();
  }

  #drop(...why) {
    for (const cell of this.#queue.splice(0)) this.#views.get(cell).skip(why);
  }

  async #work() {
    const isNew = !this.#kernel;
    const kernel = (this.#kernel ??= new Kernel((reason) => this.end(reason)));
    let outcome = ["The kernel is ready."];
    try {
      if (isNew) {
        const starting = (this.#current = { cell: this.#queue[0] });
        this.#say("Starting Python…");
        await kernel.ready;
        if (kernel !== this.#kernel) return;
        if (starting.interrupted) outcome = ["Interrupted."];
      }
      while (this.#queue.length) {
        const cell = this.#queue.shift();
        const { error, interrupted } = await this.#runCell(kernel, cell);
        // In a set, an answer that is still blank or wrong must not hold up the others.
        if (interrupted) outcome = ["Interrupted ", at(cell), "."];
        else if (error && !isSet) {
          outcome = ["Stopped at an error in ", at(cell), "."];
          this.#drop("Not run, because ", at(cell), " failed. Run again to go on past it.");
        }
      }
    } catch (error) {
      if (kernel === this.#kernel) this.end(error.message);
      return;
    }
    this.#current = null;
    this.#say(...outcome);
  }

  async #runCell(kernel, cell) {
    const { source } = cell;
    const current = (this.#current = { cell, source });
    const waiting = this.#queue.length;
    this.#say("Running ", at(cell), waiting ? `, with ${waiting} more to come…` : "…");
    const view = this.#views.get(cell);
    const output = view.start(source);
    const reply = await kernel.run(source, (type, content) => output.receive(type, content));
    for (const { data } of reply.payload ?? []) if (data) output.receive("display_data", { data });

    const error = reply.status === "ok" ? null : output.text || reply.ename;
    const interrupted = Boolean(error && current.interrupted);
    if (interrupted) this.#ran.delete(cell);
    else this.#ran.set(cell, { source, error });
    view.finish(interrupted ? "Interrupted." : null, error);
    cell.dispatchEvent(new CustomEvent("ran", { detail: { source, ok: !error } }));
    if (cell.marks.grade && source === cell.original && !interrupted) {
      this.#report(cell, error, output.text);
    }
    return { error, interrupted };
  }

  /** A check counts only if it was of the answers that the page now shows. */
  #report(check, error, text) {
    const above = cells.slice(0, cells.indexOf(check)).filter((cell) => !cell.marks.grade);
    if (above.some((cell) => this.#ran.get(cell)?.source !== cell.source)) return;
    // After an answer that failed to run, the kernel may still hold the one before it.
    const broken = this.#ran.get(above.findLast((cell) => cell.marks.solution))?.error;
    const detail = { passed: !error && !broken, message: broken || text };
    check.dispatchEvent(new CustomEvent("checked", { detail }));
  }
}
