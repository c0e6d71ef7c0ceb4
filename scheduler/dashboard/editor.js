// `<code-editor value label readonly original>`: text with line numbers. With `original`, it shows what has changed.
//
// It lives in a shadow root, where CodeMirror needs no inline styles and `patch` leaves it alone.

import * as cm from "./codemirror.js";

const tint = (colour, part) => `color-mix(in srgb, var(--${colour}) ${part}%, transparent)`;

const THEME = cm.EditorView.theme({
  "&": { maxHeight: "70vh", font: "12.5px var(--mono)" },
  "&.cm-focused": { outline: "2px solid var(--blue)", outlineOffset: "-2px" },
  ".cm-scroller": { fontFamily: "inherit", lineHeight: 1.6 },
  ".cm-content": { padding: "12px 0", caretColor: "var(--text)" },
  ".cm-gutters": { background: "var(--well)", color: "var(--dim)", border: 0 },
  ".cm-activeLine": { background: tint("blue", 10) },
  ".cm-collapsedLines": { background: "var(--well)", color: "var(--dim)" },
  ".cm-deletedChunk": { background: tint("red", 12) },
  "&.cm-merge-b .cm-changedLine": { background: tint("green", 12) },
  ".tok-comment": { color: "var(--dim)" },
  ".tok-string": { color: "var(--green)" },
  ".tok-number, .tok-atom": { color: "var(--amber)" },
  ".tok-propertyName": { color: "var(--blue)" },
});

class CodeEditor extends HTMLElement {
  static observedAttributes = ["value", "original"];
  #view;

  connectedCallback() {
    const root = this.shadowRoot ?? this.attachShadow({ mode: "open" });
    this.#view = new cm.EditorView({ state: this.#newState(), parent: root, root });
  }

  disconnectedCallback() {
    this.#view.destroy();
  }

  attributeChangedCallback(name, _, value) {
    if (this.#view && (name === "original" || value !== this.value)) this.#view.setState(this.#newState());
  }

  get value() {
    return this.#view.state.doc.toString();
  }

  goTo(line) {
    const { doc } = this.#view.state;
    const { from } = doc.line(Math.min(Math.max(line, 1), doc.lines));
    this.#view.dispatch({ selection: { anchor: from }, effects: cm.EditorView.scrollIntoView(from, { y: "center" }) });
    this.#view.focus();
  }

  #newState() {
    const original = this.getAttribute("original");
    const extensions = [
      THEME,
      cm.lineNumbers(),
      cm.history(),
      cm.keymap.of([...cm.defaultKeymap, ...cm.historyKeymap]),
      cm.StreamLanguage.define(cm.toml),
      cm.syntaxHighlighting(cm.classHighlighter),
      cm.EditorState.readOnly.of(this.hasAttribute("readonly")),
      cm.EditorView.contentAttributes.of({ "aria-label": this.getAttribute("label") }),
      cm.EditorView.updateListener.of(({ docChanged }) => docChanged && this.dispatchEvent(new Event("change"))),
      original === null ? cm.highlightActiveLine() : cm.unifiedMergeView({ original, mergeControls: false, collapseUnchanged: {} }),
    ];
    return cm.EditorState.create({ doc: this.getAttribute("value") ?? "", extensions });
  }
}

customElements.define("code-editor", CodeEditor);
