// Requests and WebSockets to the console, with this browser's half of its token.

const KEY = "agentd-key";
const MAX_PAUSE = 5000;

export const keptKey = () => localStorage.getItem(KEY) ?? "";

/** @param {string} key */
export function keepKey(key) {
  localStorage.setItem(KEY, key);
}

/**
 * A GET, or with `fields` a POST.
 * @param {string} address
 * @param {[string, string][]} [fields]
 */
export function request(address, fields, key = keptKey()) {
  const headers = { "Agentd-Key": key, "Content-Type": "application/json" };
  const body = fields ? JSON.stringify(fields) : null;
  // A path that begins with // would otherwise name another host.
  return fetch(location.origin + address, { method: fields ? "POST" : "GET", headers, body });
}

/**
 * Keep a WebSocket open until `signal` aborts. `address` is asked again for each connection, so
 * that a stream can resume. `closed` may return false, to have no other made.
 * @param {() => string} address
 * @param {AbortSignal} signal
 * @param {{message: (data: any) => void, opened?: (socket: WebSocket) => void,
 *   closed?: (event: CloseEvent) => boolean | void}} on
 */
export function stayConnected(address, signal, on, pause = 250) {
  if (signal.aborted) return;
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + address());
  const leave = () => socket.close();
  signal.addEventListener("abort", leave);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    socket.send(keptKey());
    on.opened?.(socket);
  };
  socket.onmessage = (event) => {
    pause = 250;
    on.message(event.data);
  };
  socket.onclose = (event) => {
    signal.removeEventListener("abort", leave);
    if (signal.aborted || on.closed?.(event) === false) return;
    setTimeout(() => stayConnected(address, signal, on, Math.min(2 * pause, MAX_PAUSE)), pause);
  };
}
