// Keeps the form in step with /model, and posts it to /explain on each change.

import { createElement, createLabel, createMutedText, formatCount, formatPercent, formatQuantity, getElement } from "./elements.js";
import { focusFirstField, readRow, renderForm } from "./form.js";
import { renderPrediction, renderResult } from "./result.js";
import { _, fillPattern, language, sentenceSeparator } from "./translation.js";

const POLL_INTERVAL_MS = 2000;
const POLLS_PER_DRIFT_CHECK = 5;
const PENDING_DELAY_MS = 1000; // a request that takes longer marks the displayed result as outdated
const TIMEOUT_MS = 10_000;
const ROW_LOCATION = /^[^:：]*0[)）][:：] ?/; // "row 1 (index 0): ", in any language

const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

let token = "";
let modelJson = ""; // of the model that the form was rendered for
let isRequestPending = false;
let isFormDirty = false;
let needsRetry = false;

async function fetchJson(path, body) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const options = body ? { method: "POST", body: JSON.stringify(body), headers: { ...headers, "content-type": "application/json" } } : { headers };
  let response, content;
  try {
    response = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
    content = await response.json();
  } catch {
    throw new Error(_("The service does not respond."));
  }
  if (!response.ok) throw Object.assign(new Error(content.detail), { status: response.status });
  return content;
}

// `state` is "current", "pending" or "failed". Unless it is current, the previous result is dimmed.
function setResultState(state, ...message) {
  getElement("main").dataset.state = state;
  if (message.length) renderPrediction(...message);
}

// At most one request is pending, so responses cannot arrive out of order, and fast typing cannot queue requests.
async function updateResult() {
  isFormDirty = true;
  if (isRequestPending) return;
  isRequestPending = true;
  while (isFormDirty) {
    isFormDirty = needsRetry = false;
    const timer = setTimeout(() => setResultState("pending", createMutedText(_("Waiting for the service…"))), PENDING_DELAY_MS);
    try {
      const row = readRow();
      const { results } = await fetchJson(`explain?partial=true&language=${language}`, { rows: [row] });
      renderResult(results[0], !Object.keys(row).length);
      setResultState("current");
    } catch (error) {
      needsRetry = error.status !== 422;
      setResultState("failed", error.status === 422 ? capitalize(error.message.split("\n")[0].replace(ROW_LOCATION, "")) : error.message);
    }
    clearTimeout(timer);
  }
  isRequestPending = false;
}

// Returns whether the model has changed.
async function updateModel() {
  const model = await fetchJson("model");
  if (JSON.stringify(model) === modelJson) return false;
  if (!model.fields.length) throw Object.assign(new Error(_("This model reads a matrix of counts, so there is no form to fill in.")), { status: 200 });
  renderForm(model.fields, (await fetchJson("openapi.json")).components.schemas.Row);
  modelJson = JSON.stringify(model);
  getElement("title").replaceChildren(...(model.target ? fillPattern(_("Predict {0}"), createLabel(model.target)) : [_("Try the model")]));
  document.title = model.target ? `${model.target} · pusu` : "pusu";
  const classCount = Object.keys(model.classes).length;
  const rows = formatQuantity(model.rows, _("{0} row"), _("{0} rows"));
  const description = model.multilabel
    ? _("Naive Bayes, trained on {0} with {1}.", rows, formatQuantity(classCount, _("{0} label"), _("{0} labels")))
    : _("Naive Bayes, trained on {0} in {1}.", rows, formatQuantity(classCount, _("{0} class"), _("{0} classes")));
  const estimate = model.estimate && (model.multilabel
    ? _("Estimated micro F1: {0}.", formatPercent(model.estimate.micro_f1))
    : _("Estimated accuracy: {0}.", formatPercent(model.estimate.accuracy)));
  getElement("description").textContent = estimate ? description + sentenceSeparator + estimate : description;
  return true;
}

async function updateDrift() {
  const { rows, drift } = await fetchJson(`drift?language=${language}`);
  const messages = Object.values(drift).map(({ message }) => `\n${capitalize(message)}`);
  getElement("drift").hidden = !messages.length;
  getElement("drift").replaceChildren(createElement("b", {}, _("{0} recent rows sent to /predict differ from the training data.", formatCount(rows))), ...messages);
}

async function pollService(pollCount) {
  try {
    if (!document.hidden && ((await updateModel()) || needsRetry)) await updateResult();
    if (!document.hidden && pollCount % POLLS_PER_DRIFT_CHECK === 0) await updateDrift();
  } catch (error) {
    needsRetry = true;
    setResultState("failed", error.message);
  }
  setTimeout(pollService, POLL_INTERVAL_MS, pollCount + 1);
}

function showError(message) {
  Object.assign(getElement("error"), { hidden: !message, textContent: message });
}

async function initializePage() {
  try {
    if (!(await updateModel())) return;
  } catch (error) {
    if (error.status) getElement("token-form").hidden = error.status !== 401;
    return showError(error.status === 401 ? token && _("That is not the token.") : error.message);
  }
  getElement("token-form").hidden = true;
  showError("");
  await updateResult();
  getElement("main").hidden = false;
  focusFirstField();
  pollService(0);
}

function renderStaticText() {
  document.documentElement.lang = language === "zh" ? "zh-Hans" : language;
  const texts = {
    "title": _("Try the model"),
    "token-caption": _("This service needs its token"),
    "continue": _("Continue"),
    "explanation-title": _("Why"),
  };
  const ariaLabels = {
    "row": _("The row to predict"),
    "result": _("The prediction"),
    "probabilities": _("Probabilities"),
    "label-choice": _("The label to explain"),
    "evidence": _("Evidence"),
  };
  for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text;
  for (const [id, text] of Object.entries(ariaLabels)) getElement(id).ariaLabel = text;
  const routes = ["POST /predict", "POST /explain"].map((route) => createElement("code", {}, route));
  const link = createElement("a", { href: "openapi.json" }, _("OpenAPI schema"));
  getElement("footer").append(
    _("A field that is not filled in gives no evidence. What you type is not stored."), sentenceSeparator,
    ...fillPattern(_("Programs call {0} and {1}: see the {2}."), ...routes, link),
  );
}

renderStaticText();
getElement("row").addEventListener("input", updateResult);
// Editing part of a date fires no input event until the date is complete.
getElement("row").addEventListener("keyup", ({ target }) => target.type?.startsWith("date") && updateResult());
getElement("row").addEventListener("submit", (event) => event.preventDefault());
getElement("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = getElement("token").value.trim();
  if (/[^ -~]/.test(text)) return showError(_("That is not the token: a token has only ASCII letters, digits and punctuation."));
  token = text;
  initializePage();
});
initializePage();
