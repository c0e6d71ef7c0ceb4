// The policy: checked as it is typed, and applied only after its effects have been shown.

import { getText, request, session } from "./api.js";
import { h, patch } from "./dom.js";
import { plural, seconds } from "./format.js";
import { action, card, faults, heading, table } from "./parts.js";

const send = async (method, path, body) => (await request(method, path, { body, type: "application/toml" })).json();

export function policyPage() {
  const editor = { applied: null, draft: null, verdict: null, replay: null };
  const text = () => editor.draft ?? editor.applied;
  let timer;
  // Drawn at once, so that no button ever acts on an earlier draft.
  const oninput = ({ target }) => {
    editor.draft = target.value;
    patch(target.closest("main"), view());
    clearTimeout(timer);
    timer = setTimeout(() => dispatchEvent(new Event("refresh")), 200);
  };
  const view = () => {
    const attributes = { rows: 20, spellcheck: "false", "aria-label": "The policy", readonly: !session.is("admin"), oninput };
    return [
      heading("Policy"),
      card("Placement policy", null, h("textarea", attributes, editor.applied), session.is("admin") && foot(editor, text())),
      editor.replay?.text === text() && review(editor),
    ];
  };
  return async () => {
    editor.applied = (await getText("policy")).replaceAll("\r\n", "\n");
    if (session.is("admin") && editor.verdict?.text !== text()) editor.verdict = await check(text());
    return view();
  };
}

const check = (text) =>
  send("POST", "policy/check", text).then(
    (summary) => ({ text, summary }),
    (refusal) => (refusal.status < 500 ? { text, refusal } : Promise.reject(refusal)),
  );

function foot(editor, text) {
  const { summary, refusal } = editor.verdict.text === text ? editor.verdict : {};
  const isChanged = text !== editor.applied;
  const contents = summary && `strategy ${summary.strategy}, ${plural(summary.rules.length, "rule")}, ${plural(summary.queues.length, "queue")}`;
  const verdict = summary ? h("span.good", `${isChanged ? "No faults" : "In force"}: ${contents}`) : h("span.dim", "Checking…");
  const warnings = summary?.warnings.map(({ line, message }) => h("p.warning", `Line ${line}: ${message}`));
  const status = refusal ? faults(refusal) : [verdict, warnings];
  const replay = async () => {
    editor.replay = { text, ...(await send("POST", "policy/diff", text)) };
  };
  return h("div.card-foot", h("div", { role: "status" }, status), action("Review changes", replay, { disabled: !summary || !isChanged }));
}

function review(editor) {
  const { text, summary, items } = editor.replay;
  const apply = async () => {
    await send("PUT", "policy", text);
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
    h("pre.log", changedLines(editor.applied.split("\n"), text.split("\n"))),
    rows.length > 0 && table(["Job", "Runs on", "Would run on", ">Waits", ">Would wait"], rows),
  );
}

/** Every line from the first that differs to the last, as it was and as it would be. */
function changedLines(before, after) {
  let [head, tail] = [0, 0];
  const shared = Math.min(before.length, after.length);
  while (head < shared && before[head] === after[head]) head++;
  while (head + tail < shared && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const middle = (lines) => lines.slice(head, lines.length - tail);
  return [middle(before).map((line) => h("del", `- ${line}`)), middle(after).map((line) => h("ins", `+ ${line}`))];
}
