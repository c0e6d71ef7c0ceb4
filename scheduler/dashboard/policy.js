// The policy: checked as it is typed, and applied only after its effects have been shown.

import { ask, request, session } from "./api.js";
import { h, patch } from "./dom.js";
import { plural, seconds } from "./format.js";
import { action, card, draft, fault, faults, heading, redraw, table } from "./parts.js";

/** Its `text`, and the `base` that it was made from. */
const typed = draft("policy");

const send = async (method, path, body, headers) =>
  (await request(method, path, { body, headers: { "Content-Type": "application/toml", ...headers } })).json();

export function policyPage() {
  const editor = { applied: null, verdict: null, replay: null };
  const own = () => (session.is("admin") ? typed.get() : null);
  const text = () => (own() ?? editor.applied).text;
  let timer;
  // Drawn at once, so that no button ever acts on an earlier draft.
  const onchange = ({ target }) => {
    typed.set(target.value === editor.applied.text ? null : { text: target.value, base: own()?.base ?? editor.applied });
    patch(target.closest("main"), view());
    clearTimeout(timer);
    timer = setTimeout(redraw, 200);
  };
  const view = () => {
    const field = h("code-editor", { value: text(), label: "The policy", readonly: !session.is("admin"), onchange });
    const isStale = own() && own().base.version !== editor.applied.version;
    return [
      heading("Policy"),
      card("Placement policy", own() && action("Discard my changes", async () => typed.set(null)), field, session.is("admin") && foot(editor, text(), isStale)),
      isStale ? conflict(own(), editor.applied) : editor.replay?.text === text() && review(editor),
    ];
  };
  return async () => {
    const reply = await ask("policy");
    editor.applied = { version: reply.headers.get("ETag"), text: (await reply.text()).replaceAll("\r\n", "\n") };
    if (session.is("admin") && editor.verdict?.text !== text()) editor.verdict = await check(text());
    return view();
  };
}

const check = (text) =>
  send("POST", "policy/check", text).then(
    (summary) => ({ text, summary }),
    (refusal) => (refusal.status < 500 && refusal.status !== 401 ? { text, refusal } : Promise.reject(refusal)),
  );

function foot(editor, text, isStale) {
  const { summary, refusal } = editor.verdict.text === text ? editor.verdict : {};
  const isChanged = text !== editor.applied.text;
  const contents = summary && `strategy ${summary.strategy}, ${plural(summary.rules.length, "rule")}, ${plural(summary.queues.length, "queue")}`;
  const verdict = summary ? h("span.good", `${isChanged ? "No faults" : "In force"}: ${contents}`) : h("span.dim", "Checking…");
  const status = refusal ? faults(refusal) : [verdict, summary?.warnings.map((warning) => h("p.warning", fault(warning)))];
  const replay = async () => {
    editor.replay = { text, ...(await send("POST", "policy/diff", text)) };
  };
  return h("div.card-foot", h("div", { role: "status" }, status), action("Review changes", replay, { disabled: !summary || !isChanged || isStale }));
}

const difference = (original, value) => h("code-editor", { original, value, label: "The changes", readonly: true });

function conflict({ text, base }, applied) {
  const goOn = action("I have taken this into account", async () => typed.set({ text, base: applied }));
  return card("Somebody else has changed the policy since you began", goOn, difference(base.text, applied.text));
}

function review(editor) {
  const { text, summary, items } = editor.replay;
  const apply = async () => {
    await send("PUT", "policy", text, { "If-Match": typed.get().base.version });
    typed.set(null);
    editor.replay = null;
  };
  const rows = items.map((job) => [
    h("a.name", { href: `#/jobs/${job.id}` }, job.name),
    job.lanes_before.join(", "),
    job.blocked ? `Nowhere: ${job.blocked}` : job.lanes_after.join(", "),
    seconds(job.wait_seconds_before),
    seconds(job.wait_seconds_after),
  ]);
  return card(
    "What would change",
    [h("span.dim", summary), action("Apply", apply, { class: "primary" })],
    difference(editor.applied.text, text),
    rows.length > 0 && table(["Job", "Runs on", "Would run on", ">Waits", ">Would wait"], rows),
  );
}
