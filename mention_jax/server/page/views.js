// Builds what the page shows. Strings become text nodes, so markup in a post or a handle is never parsed.

const MAX_POSTS = 3;
const MAX_CHARACTERS = 400;
const MAX_WORDS = 5;

export function renderSuggestion({ user, name, score, previousScore, explanation }, isProbability) {
  const formatScore = isProbability ? formatPercent : (value) => value.toPrecision(3);
  const summary = createElement("span", "summary", createElement("span", "", ...renderUser(user, name)));
  if (explanation?.reasons.length) summary.append(createElement("small", "", explanation.reasons[0]));
  const figure = renderNumber(formatScore(score));
  if (previousScore !== undefined && formatScore(previousScore) !== formatScore(score)) {
    figure.append(createElement("small", "previous", ` was ${formatScore(previousScore)}`));
  }
  return [renderAvatar(user, name), summary, ...(isProbability ? [renderBar(score)] : []), figure];
}

export function renderExampleButton(example, openExample) {
  const button = createElement("button", "", example.team);
  button.addEventListener("click", () => openExample(example));
  return button;
}

export function renderSentPost({ author, text }) {
  return createElement("li", "post", renderHandle(author), renderExcerpt(text));
}

export function renderExplanation({ user, name, explanation }, model) {
  const title = createElement("h2", "", "Why ", ...renderUser(user, name));
  if (!explanation) return [title, renderNote(`${model} does not explain its suggestions.`)];
  const sentences = explanation.reasons.map((sentence) => createElement("li", "", sentence));
  const signals = Object.entries(explanation.signals);
  const maxStrength = Math.max(...signals.map(([, strength]) => strength));
  const renderSignal = ([name, strength]) => {
    const cells = [renderBar(strength / maxStrength), renderNumber(`+${strength.toFixed(2)}`)];
    return createElement("li", "signal", createElement("span", "", name), ...cells);
  };
  const parts = [
    ...(sentences.length ? [createElement("ul", "sentences", ...sentences)] : []),
    ...renderSection("Signals", "rise in log-odds", signals.map(renderSignal)),
    ...renderSection("Earlier posts", "share of attention", explanation.posts.slice(0, MAX_POSTS).map(renderPost)),
  ];
  return [title, ...(parts.length ? parts : [renderNote("No signal or public post speaks for this user.")])];
}

function renderPost({ author, time, text, attention, words }) {
  const byline = createElement("span", "byline", renderHandle(author), createElement("time", "", time.slice(0, 10)));
  const sortedWords = Object.entries(words).sort((a, b) => b[1] - a[1]);
  const chips = sortedWords
    .slice(0, MAX_WORDS)
    .map(([word, share]) => createElement("mark", "", createElement("bdi", "", word), ` ${formatPercent(share)}`));
  const cells = [renderBar(attention), renderNumber(formatPercent(attention))];
  return createElement("li", "post", byline, ...cells, renderExcerpt(text), createElement("div", "", ...chips));
}

function renderExcerpt(text) {
  const characters = [...text];
  const excerpt = characters.slice(0, MAX_CHARACTERS).join("") + (characters.length > MAX_CHARACTERS ? "…" : "");
  return Object.assign(createElement("p", "", excerpt), { dir: "auto" });
}

function renderSection(name, unit, rows) {
  const heading = createElement("h3", "", name, createElement("small", "", unit));
  return rows.length ? [heading, createElement("ul", "", ...rows)] : [];
}

function renderAvatar(user, name) {
  const [initial] = name || user;
  const circle = Object.assign(createElement("span", "avatar", initial.toUpperCase()), { ariaHidden: "true" });
  const hue = [...user].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 360, 0);
  circle.style.setProperty("--hue", hue);
  return circle;
}

function renderBar(share) {
  const track = createElement("span", "bar");
  track.style.setProperty("--share", `${100 * share}%`);
  return track;
}

function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const renderUser = (user, name) => [...(name ? [createElement("bdi", "name", name), " "] : []), renderHandle(user)];
const renderHandle = (user) => createElement("bdi", "handle", `@${user}`);
const renderNumber = (text) => createElement("span", "figure", text);
const renderNote = (text) => createElement("p", "quiet", text);
const formatPercent = (share) => (share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`);
