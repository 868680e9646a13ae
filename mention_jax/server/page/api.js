// Calls the server, and turns each kind of failure into a sentence.

const WRONG_TOKEN_MESSAGE = "That is not this server's token.";
const TOKEN_PATTERN = /^[!-~]*$/; // the server's rule; `fetch` throws on most other characters in a header

export async function callApi(path, { token, body, signal }) {
  if (!TOKEN_PATTERN.test(token)) {
    throw createError(`${WRONG_TOKEN_MESSAGE} A token has only ASCII letters, digits and punctuation.`, 401);
  }
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, request).catch(() => {
    throw createError("The server is not responding. Check that it is running, then try again.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) throw createError(token && WRONG_TOKEN_MESSAGE, 401);
  const { detail } = await response.json().catch(() => ({}));
  throw createError(`The server could not do that: ${detail ?? `HTTP status ${response.status}`}.`, response.status);
}

const createError = (message, status) => Object.assign(new Error(message), { status });
