// Connects the mention list, the example drafts and the scratch copy to the server.

import { callApi } from "./api.js";
import "./mention-list.js";
import { renderExampleButton, renderExplanation, renderSentPost, renderSuggestion } from "./views.js";

const MAX_SUGGESTIONS = 6;

const getElement = (id) => document.getElementById(id);
const [author, channel, draft, list, token, reasons, sentPosts] =
  ["author", "channel", "draft", "suggestions", "token", "reasons", "sent-posts"].map(getElement);
const reasonsPlaceholder = [...reasons.childNodes];
const getAuthorName = () => author.value.trim() || author.placeholder;
const getDraftFields = (text) => ({ text, author: getAuthorName(), channel: channel.value || null });
const usesScratchCopy = () => sentPosts.childElementCount > 0;
const callServer = (path, body, signal) => callApi(path, { token: token.value.trim(), body, signal });

let overview;
let baseline = null; // the draft that the page reopens after a send, and its scores before the send
let isSending = false;

function showError(message) {
  Object.assign(getElement("problem"), { textContent: message, hidden: !message });
}

function showStatus(message) {
  getElement("status").textContent = message;
}

async function initializePage() {
  try {
    overview = await callServer("overview");
  } catch (error) {
    showError(error.message);
    if (error.status !== 401) return;
    getElement("unlock").hidden = false;
    return token.select();
  }
  showError("");
  getElement("unlock").hidden = true;
  getElement("workspace").hidden = false;
  getElement("synthetic").hidden = !overview.synthetic;
  getElement("model").textContent = overview.model;
  getElement("authors").replaceChildren(...overview.authors.map((name) => new Option(name, name)));
  channel.append(...overview.channels.map((name) => new Option(name, name)));
  getElement("examples").hidden = !overview.examples.length;
  getElement("examples").append(...overview.examples.map((each) => renderExampleButton(each, openExample)));
  author.value = overview.authors[0] ?? "";
  draft.focus();
}

function openExample(example) {
  author.value = example.author;
  channel.value = "";
  openDraft(`${example.text}@`);
}

function openDraft(text) {
  draft.value = text;
  draft.focus();
  list.refresh();
}

async function fetchSuggestions(fields, signal) {
  const body = { k: MAX_SUGGESTIONS, ...fields };
  return (await callServer(usesScratchCopy() ? "scratch/recommend" : "recommend", body, signal)).suggestions;
}

list.getSuggestions = async ({ text, prefix, signal }) => {
  const fields = getDraftFields(text);
  const suggestions = await fetchSuggestions({ ...fields, prefix, explain: overview.explains }, signal);
  const previousScores = JSON.stringify(fields) === baseline?.key ? baseline.scores : new Map();
  return suggestions.map((each) => ({ ...each, previousScore: previousScores.get(each.user) }));
};
list.renderOption = (suggestion) => renderSuggestion(suggestion, overview.gives_probabilities);

list.addEventListener("mention-active", ({ detail: suggestion }) => {
  reasons.replaceChildren(...(suggestion ? renderExplanation(suggestion, overview.model) : reasonsPlaceholder));
  if (!suggestion) showStatus("");
});
list.addEventListener("mention-results", ({ detail: suggestions }) => {
  showError("");
  showStatus(suggestions.length ? "" : "No one matches.");
});
list.addEventListener("mention-error", ({ detail: error }) => showError(error.message));

/** Return a time just after the newest post. On an archive, the present would make every other post look old. */
function getPostTime() {
  const newestTime = overview.newest_post_time ? Date.parse(overview.newest_post_time) : Infinity;
  return new Date(Math.min(newestTime + performance.now(), Date.now())).toISOString();
}

/** Send the draft to the scratch copy, then reopen it at its first mention to show how the list has changed. */
async function sendPost() {
  const post = { ...getDraftFields(draft.value), id: `scratch-${Date.now()}-${Math.random()}`, time: getPostTime() };
  const mentionIndex = post.text.search(/(?<![\p{Script=Latin}0-9_])[@＠]/u);
  const fields = getDraftFields(post.text.slice(0, Math.max(mentionIndex, 0)));
  if (!usesScratchCopy()) await callServer("scratch/reset", {});
  const { suggestions } = await callServer("scratch/recommend", { ...fields, k: 100 });
  await callServer("scratch/observe", post);
  baseline = { key: JSON.stringify(fields), scores: new Map(suggestions.map(({ user, score }) => [user, score])) };
  sentPosts.append(renderSentPost(post));
  getElement("scratch").hidden = false;
  if (draft.value === post.text) openDraft(`${fields.text}@`);
}

async function discardPosts() {
  await callServer("scratch/reset", {});
  baseline = null;
  sentPosts.replaceChildren();
  getElement("scratch").hidden = true;
  openDraft(draft.value);
}

async function runAction(action) {
  if (isSending) return;
  isSending = true;
  showError("");
  await action().catch((error) => showError(error.message));
  isSending = false;
}

function addSubmitHandler(formId, handler) {
  getElement(formId).addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

addSubmitHandler("unlock", initializePage);
addSubmitHandler("compose", () => runAction(sendPost));
addSubmitHandler("scratch", () => runAction(discardPosts));

// These must not take the focus: closing the list would clear the reasons, or move a button before its `click`.
for (const element of document.querySelectorAll("#reasons, #workspace form button")) {
  element.addEventListener("mousedown", (event) => event.preventDefault());
}

// A browser lists only the authors who match the field, so it is emptied while one is being chosen.
author.addEventListener("focus", () => Object.assign(author, { placeholder: getAuthorName(), value: "" }));
author.addEventListener("blur", () => (author.value = getAuthorName()));
author.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault()); // it would send

initializePage();
