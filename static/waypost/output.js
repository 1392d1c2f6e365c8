// Shows a run's stream on its page. `data-stream` holds the address, and `data-after` the entry to begin after.
"use strict";

(() => {
  const CALLS_SHOWN = 8;
  const PIECES_SHOWN = 5000;
  const card = document.getElementById("output");
  const box = card.querySelector("ol");
  const calls = new Map();
  let source = null;
  let address, after;
  let hasEnded = false;

  function callOf(step) {
    if (!calls.has(step)) {
      const call = card.querySelector("template").content.firstElementChild.cloneNode(true);
      call.querySelector("code").textContent = step;
      box.append(call);
      calls.set(step, call);
      // An answer that is still being written stays, since its beginning would not come again.
      const old = [...calls].filter(([, one]) => one.dataset.state !== "writing").slice(0, -CALLS_SHOWN);
      for (const [key, one] of old) calls.delete(key) && one.remove();
    }
    return calls.get(step);
  }

  function setState(call, state, words = "") {
    call.dataset.state = state;
    call.querySelector("span").textContent = words;
  }

  function show({ id, kind, step, attempt, data }) {
    after = id;
    if (kind === "gap") return;
    if (kind === "end") {
      hasEnded = true;
      source.close();
      for (const call of calls.values()) if (call.dataset.state === "writing") setState(call, "", "broke off");
      return;
    }
    const call = callOf(step);
    const words = call.querySelector(".text");
    const again = attempt > 1 ? `attempt ${attempt}` : "";
    if (kind === "reset") words.replaceChildren();
    if (kind === "text") words.append(data);
    if (kind === "data") words.append(`${typeof data === "string" ? data : JSON.stringify(data)}\n`);
    if (kind === "data" && words.childNodes.length > PIECES_SHOWN) words.firstChild.remove();
    setState(call, kind === "text" ? "writing" : "", kind === "reset" ? "was withdrawn, and may start again" : again);
    card.hidden = false;
  }

  // Once a frame, since measuring after each of many entries is slow.
  let frame = null;
  function keepAtEnd() {
    if (frame) return;
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    frame = requestAnimationFrame(() => {
      frame = null;
      if (isAtEnd) box.scrollTop = box.scrollHeight;
    });
  }

  // A browser has six connections for a host, so a hidden tab gives its own back.
  function connect() {
    const start = document.querySelector("[data-stream]")?.dataset;
    if (start && !address) [address, after] = [start.stream, start.after];
    if (document.hidden) return source?.close();
    if (hasEnded || !address || (source && source.readyState !== EventSource.CLOSED)) return;
    source = new EventSource(`${address}?after=${after}`);
    source.onmessage = (event) => {
      keepAtEnd();
      show(JSON.parse(event.data));
    };
  }

  document.addEventListener("visibilitychange", connect);
  document.getElementById("refresher").addEventListener("htmx:afterRequest", connect);
  connect();
})();
