// <mention-list for="ID">: makes the textarea with that id an ARIA combobox that completes @mentions.
// It has no dependencies. docs/mention-list.md describes its properties and events.

const LETTER = String.raw`[\p{L}\p{M}\p{N}_\-]`;
// An @ that does not continue an e-mail address, and the letters between it and the caret.
const MENTION_HEAD = new RegExp(String.raw`(?<![\p{Script=Latin}0-9_@＠])[@＠]((?:${LETTER}|\.)*)$`, "u");
// The rest of a handle after the caret. A final period ends the sentence.
const MENTION_TAIL = new RegExp(String.raw`^(?:\.?${LETTER})*`, "u");
const CLOSING_PUNCTUATION = /^[,.:;!?)\]，。：；！？）]/;
const IME_KEY_CODE = 229; // Safari sends the key that ends a composition after `isComposing` becomes false

// `:where` has no specificity, so any rule of the host page overrides these.
const STYLES = new CSSStyleSheet();
STYLES.replaceSync(`
  :where(mention-list) { display: block; position: relative; }
  :where(mention-list [role="listbox"]) {
    position: absolute; z-index: 1; box-sizing: border-box; min-width: min(16rem, 100%); max-width: 100%;
    margin: 0; padding: 0; border: 1px solid GrayText; background: Canvas; color: CanvasText; list-style: none;
  }
  :where(mention-list [role="option"]) { padding: 0.7em; overflow-wrap: anywhere; cursor: pointer; }
  :where(mention-list [aria-selected="true"]) {
    outline: 2px solid; outline-offset: -2px; background: color-mix(in srgb, CanvasText 10%, Canvas);
  }
`);

let instanceCount = 0;

export class MentionList extends HTMLElement {
  static observedAttributes = ["for"];

  #listbox = document.createElement("ul");
  #textarea = null;
  #listeners = null; // an AbortController that detaches from the textarea
  #mention = null; // the mention at the caret, as `findMention` returns it
  #request = null; // the unanswered request: { controller, acceptKey }
  #suggestions = [];
  #activeIndex = 0;
  #typedAtSign = null; // where an @ was just typed, and the length of the text that was already after it

  constructor() {
    super();
    const listbox = this.#listbox;
    Object.assign(listbox, { id: `mention-list-${++instanceCount}`, role: "listbox", hidden: true });
    const findIndex = (event) => [...listbox.children].findIndex((option) => option.contains(event.target));
    listbox.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus in the textarea
    listbox.addEventListener("mousemove", (event) => {
      const index = findIndex(event);
      if (index >= 0 && index !== this.#activeIndex) this.#activate(index);
    });
    listbox.addEventListener("click", (event) => {
      const suggestion = this.#suggestions[findIndex(event)];
      if (suggestion) this.#insert(suggestion, this.#mention);
    });
  }

  connectedCallback() {
    this.disconnectedCallback();
    const root = this.getRootNode();
    const textarea = root.getElementById(this.getAttribute("for"));
    if (!textarea) throw new Error(`mention-list: no element has the id "${this.getAttribute("for")}"`);
    if (!root.adoptedStyleSheets.includes(STYLES)) root.adoptedStyleSheets = [STYLES, ...root.adoptedStyleSheets];
    this.#listbox.ariaLabel = this.getAttribute("label") ?? "Users to mention";
    this.replaceChildren(this.#listbox);

    this.#textarea = textarea;
    Object.assign(textarea, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: "false" });
    textarea.setAttribute("aria-controls", this.#listbox.id);
    this.#listeners = new AbortController();
    // In the capture phase, so that the host's own Enter handler does not also see a key that the list has used.
    const options = { signal: this.#listeners.signal, capture: true };
    textarea.addEventListener("keydown", (event) => this.#handleKey(event), options);
    textarea.addEventListener("input", (event) => this.#handleInput(event), options);
    for (const type of ["focus", "blur", "selectionchange"]) {
      textarea.addEventListener(type, () => this.#update(), options);
    }
    document.addEventListener("selectionchange", () => this.#update(), options); // where older browsers send it
  }

  disconnectedCallback() {
    if (!this.#textarea) return;
    this.#listeners.abort();
    this.#close();
    for (const name of ["role", "aria-autocomplete", "aria-expanded", "aria-controls"]) {
      this.#textarea.removeAttribute(name);
    }
    this.#textarea = this.#mention = null;
  }

  attributeChangedCallback() {
    if (this.#textarea) this.connectedCallback();
  }

  /** Assign a function from `{ text, prefix, signal }` to a promise of `[{ user, name }]`, best first. */
  async getSuggestions() {
    throw new Error("mention-list: getSuggestions has not been assigned");
  }

  /** Return the nodes of a suggestion's row. Strings become text nodes. */
  renderOption({ user, name }) {
    const isolate = (text) => Object.assign(document.createElement("bdi"), { textContent: text });
    return name ? [isolate(name), " ", isolate(`@${user}`)] : [isolate(`@${user}`)];
  }

  /** Request suggestions again, as after a script has changed the text or what `getSuggestions` depends on. */
  refresh() {
    if (!this.#textarea) return;
    this.#cancelRequest();
    this.#mention = undefined;
    this.#update();
  }

  #handleInput({ data }) {
    const { value, selectionEnd } = this.#textarea;
    if (/[@＠]$/.test(data ?? "")) {
      this.#typedAtSign = { start: selectionEnd - 1, followingLength: value.length - selectionEnd };
    }
    this.#update();
  }

  #handleKey(event) {
    const hasModifier = event.shiftKey || event.ctrlKey || event.altKey || event.metaKey;
    if (event.isComposing || event.keyCode === IME_KEY_CODE || hasModifier) return;
    this.#update(); // `selectionchange` is asynchronous, so it may not have arrived yet
    const [count, request] = [this.#suggestions.length, this.#request];
    const isAcceptKey = event.key === "Enter" || event.key === "Tab";
    if (isAcceptKey && request?.acceptKey) return; // a second press is not held up by a slow back end
    if (isAcceptKey && request) request.acceptKey = event.key;
    else if (isAcceptKey && count) this.#insert(this.#suggestions[this.#activeIndex], this.#mention);
    else if (event.key === "Escape" && (count || request)) this.#close();
    else if (event.key === "ArrowDown" && count) this.#activate((this.#activeIndex + 1) % count, true);
    else if (event.key === "ArrowUp" && count) this.#activate((this.#activeIndex + count - 1) % count, true);
    else return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }

  #update() {
    const textarea = this.#textarea;
    const hasFocus = textarea.getRootNode().activeElement === textarea;
    if (hasFocus && this.#request?.acceptKey) return; // typing goes on while the accepted mention waits
    const mention = hasFocus ? findMention(textarea, this.#typedAtSign) : null;
    if (mention?.start !== this.#typedAtSign?.start) this.#typedAtSign = null;
    if (JSON.stringify(mention) === JSON.stringify(this.#mention)) return;
    this.#mention = mention;
    if (mention) this.#load(mention);
    else this.#close();
  }

  async #load(mention) {
    this.#cancelRequest();
    const request = (this.#request = { controller: new AbortController(), acceptKey: null });
    const { signal } = request.controller;
    this.#listbox.ariaBusy = "true";
    const { value, start, end, prefix } = mention;
    let suggestions = [];
    let failure = null;
    try {
      suggestions = [...(await this.getSuggestions({ text: value.slice(0, start) + value.slice(end), prefix, signal }))];
    } catch (error) {
      failure = { error };
    }
    if (signal.aborted) return;
    this.#request = this.#listbox.ariaBusy = null;
    this.#show(suggestions);
    if (failure) this.#emit("mention-error", failure.error);
    else this.#emit("mention-results", suggestions);
    if (request.acceptKey) this.#acceptLate(request.acceptKey, mention);
  }

  /** Act on an Enter or Tab that came before the suggestions for `mention`, keeping whatever was typed since. */
  #acceptLate(key, mention) {
    const { value, selectionStart, selectionEnd } = this.#textarea;
    const { start, caret } = mention;
    const following = mention.value.slice(caret);
    const isIntact = value.startsWith(mention.value.slice(0, caret)) && value.slice(caret).endsWith(following);
    const typedText = value.slice(caret, value.length - following.length);
    if (isIntact && selectionStart === selectionEnd && selectionEnd === caret + typedText.length) {
      const end = mention.end + typedText.length;
      if (this.#suggestions.length) this.#insert(this.#suggestions[0], { start, end }, typedText);
      else if (key === "Enter") this.#replace(caret, selectionEnd, `\n${typedText}`);
    }
    this.#update();
  }

  #insert(suggestion, { start, end }, typedText = "") {
    const following = this.#textarea.value.slice(end);
    const separator = CLOSING_PUNCTUATION.test(typedText || following) || typedText.startsWith(" ") ? "" : " ";
    const reusesSpace = !typedText && following.startsWith(" ");
    this.#replace(start, reusesSpace ? end + 1 : end, `@${suggestion.user}${separator}${typedText}`);
    if (!typedText) this.#close(); // before punctuation, the caret is still in the handle
    this.#emit("mention-insert", suggestion);
  }

  #replace(start, end, text) {
    this.#textarea.focus();
    this.#textarea.setSelectionRange(start, end);
    document.execCommand("insertText", false, text); // deprecated, but no other edit joins the undo history
  }

  #cancelRequest() {
    this.#request?.controller.abort();
    this.#request = this.#listbox.ariaBusy = null;
  }

  /** The list stays closed until the text or the caret changes. */
  #close() {
    this.#cancelRequest();
    this.#show([]);
  }

  #show(suggestions) {
    const options = suggestions.map((suggestion, index) => {
      const option = Object.assign(document.createElement("li"), { id: `${this.#listbox.id}-${index}`, role: "option" });
      option.append(...this.renderOption(suggestion));
      return option;
    });
    this.#suggestions = suggestions;
    this.#listbox.replaceChildren(...options);
    this.#listbox.hidden = !options.length;
    this.#textarea.ariaExpanded = String(options.length > 0);
    this.#activate(0);
  }

  #activate(activeIndex, scrolls = false) {
    const options = [...this.#listbox.children];
    this.#activeIndex = activeIndex;
    options.forEach((option, index) => (option.ariaSelected = String(index === activeIndex)));
    if (options.length) this.#textarea.setAttribute("aria-activedescendant", options[activeIndex].id);
    else this.#textarea.removeAttribute("aria-activedescendant");
    if (scrolls) options[activeIndex].scrollIntoView({ block: "nearest" });
    this.#emit("mention-active", this.#suggestions[activeIndex] ?? null);
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true }));
  }
}

/** Return the mention at the caret, or null. It spans `start` to `end`, and `prefix` is its part before the caret. */
function findMention({ value, selectionStart, selectionEnd: caret }, typedAtSign) {
  const head = selectionStart === caret && MENTION_HEAD.exec(value.slice(0, caret));
  if (!head) return null;
  const handleEnd = caret + MENTION_TAIL.exec(value.slice(caret))[0].length;
  // A word in front of which the @ was typed is not part of the handle.
  const maxEnd = value.length - (typedAtSign?.start === head.index ? typedAtSign.followingLength : 0);
  return { value, start: head.index, caret, end: Math.max(caret, Math.min(handleEnd, maxEnd)), prefix: head[1] };
}

if (!customElements.get("mention-list")) customElements.define("mention-list", MentionList);
