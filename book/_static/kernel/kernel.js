// One kernel, over Jupyter's WebSocket protocol. The server ends it when the socket closes.
import { notebookPath } from "../cells.js";
import { ask, offer, STOPPED } from "./server.js";

const DIED =
  "The kernel died, perhaps for lack of memory, and its variables are gone. Run a cell to start a new one.";

export class Kernel {
  #id;
  #socket;
  #session = crypto.randomUUID();
  #request = null;
  #ended = null;
  #onDeath;

  /** `onDeath` is told why, if the kernel ends without being asked to. */
  constructor(onDeath) {
    this.#onDeath = onDeath;
    this.ready = this.#connect();
  }

  async #connect() {
    const { id, jupyter } = await ask("tokenbook/kernel", { path: notebookPath });
    this.#id = id;
    // That request set the cookie which lets the socket in, so no address holds the token.
    const address = `ws://${location.host}${jupyter}api/kernels/${id}/channels`;
    const socket = new WebSocket(`${address}?session_id=${this.#session}`);
    socket.onmessage = ({ data }) => typeof data === "string" && this.#receive(JSON.parse(data));
    await new Promise((resolve, reject) => {
      socket.onopen = resolve;
      socket.onclose = () => reject(new Error("The kernel did not start. Run the cell to try again."));
    });
    this.#socket = socket;
    if (this.#ended) return socket.close();
    socket.onclose = async () => {
      if (!this.#ended) this.#die(await offer().then(() => DIED, () => STOPPED));
    };
  }

  /** Run code, passing each output message to `onOutput`. Resolves to the kernel's reply. */
  run(code, onOutput) {
    if (this.#ended) return Promise.reject(this.#ended);
    const id = crypto.randomUUID();
    const header = {
      msg_id: id,
      msg_type: "execute_request",
      session: this.#session,
      username: "",
      date: new Date().toISOString(),
      version: "5.3",
    };
    const content = { code, silent: false, allow_stdin: false, stop_on_error: false };
    this.#socket.send(
      JSON.stringify({ channel: "shell", header, parent_header: {}, metadata: {}, content }),
    );
    return new Promise((resolve, reject) => (this.#request = { id, onOutput, resolve, reject }));
  }

  #receive({ channel, header, parent_header: parent, content }) {
    const type = header.msg_type;
    if (type === "status" && ["restarting", "dead"].includes(content.execution_state)) {
      return this.#die(DIED);
    }
    const request = this.#request;
    if (!request || parent.msg_id !== request.id) return;
    if (type === "execute_reply") request.reply = content;
    else if (type === "status") request.idle = content.execution_state === "idle";
    else if (channel === "iopub") request.onOutput(type, content);
    // The reply and the outputs come by different channels, in either order.
    if (request.reply && request.idle) request.resolve(request.reply);
  }

  async interrupt() {
    if (this.#socket) await ask(`api/kernels/${this.#id}/interrupt`);
  }

  end(reason) {
    this.#ended ??= new Error(reason);
    this.#socket?.close();
    this.#request?.reject(this.#ended);
  }

  #die(reason) {
    if (this.#ended) return;
    this.end(reason);
    this.#onDeath(reason);
  }
}
