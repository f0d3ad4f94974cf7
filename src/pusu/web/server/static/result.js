// Renders one explanation: the prediction, the probabilities and the contributions.

import { createElement, createLabel, createMutedText, formatCount, formatPercent, formatQuantity, getElement } from "./elements.js";
import { _, fillPattern } from "./translation.js";

const VISIBLE_CLASSES = 5;
const MAX_CONTRIBUTIONS = 8;
const MAX_UNKNOWN_VALUES = 8;
const MIN_SCALE = 1; // log odds; weaker contributions never get a full bar or a saturated color

let selectedLabel;

const formatLogOdds = (logOdds) => (logOdds < 0 ? "−" : "+") + (Number.isFinite(logOdds) ? Math.abs(logOdds).toFixed(2) : "∞");
const getSignClass = (value) => (value < 0 ? "negative" : "");
const computeScale = (items) => items.map((item) => Math.abs(item.logOdds)).filter(Number.isFinite).reduce((a, b) => Math.max(a, b), MIN_SCALE);

// JSON spells a label such as True or 1.0 differently as a value and as a key. The page always shows the key.
function getClassKey(label, probabilities) {
  const keys = Object.keys(probabilities);
  const isMatch = (key) => (typeof label === "number" ? Number(key) === label : key.toLowerCase() === String(label));
  return keys.includes(String(label)) ? String(label) : keys.find(isMatch) ?? String(label);
}

function setSize(element, size) {
  element.style.setProperty("--size", Math.min(Math.abs(size), 1).toFixed(3));
  return element;
}

function createBarRow(header, valueText, size, isSigned) {
  const fill = setSize(createElement("span", { className: getSignClass(size) }), size);
  const bar = createElement("span", { className: isSigned ? "track signed" : "track" }, fill);
  const cells = [createElement("td", {}, bar), createElement("td", { className: "number" }, valueText)];
  return createElement("tr", {}, createElement("th", { scope: "row" }, header), ...cells);
}

function highlightText(text, contributions, scale) {
  const codePoints = Array.from(text); // spans index code points; JavaScript strings index UTF-16 code units
  const sliceText = (start, end) => codePoints.slice(start, end).join("");
  const highlights = contributions.flatMap(({ spans, logOdds }) => spans.map(([start, end]) => ({ start, end, logOdds: logOdds / spans.length })));
  const paragraph = createElement("p", { className: "quote" });
  let offset = 0;
  for (const { start, end, logOdds } of highlights.sort((a, b) => a.start - b.start)) {
    if (end <= offset) continue;
    const mark = createElement("mark", { className: getSignClass(logOdds), title: formatLogOdds(logOdds) }, sliceText(Math.max(offset, start), end));
    paragraph.append(sliceText(offset, start), setSize(mark, logOdds / scale));
    offset = end;
  }
  paragraph.append(sliceText(offset));
  return paragraph;
}

export function renderPrediction(...children) {
  getElement("prediction").replaceChildren(...children);
  getElement("sticky-prediction").replaceChildren(...getElement("prediction").cloneNode(true).childNodes);
}

export function renderResult(result, isEmptyRow) {
  const createClassLabel = (label) => createLabel(getClassKey(label, result.probabilities));
  const ranked = Object.entries(result.probabilities).sort((a, b) => b[1] - a[1]);
  const labelList = result.labels && result.predicted.flatMap((label) => [", ", createElement("b", {}, createClassLabel(label))]).slice(1);
  if (isEmptyRow) renderPrediction(createMutedText(_("With nothing filled in")));
  else if (labelList) renderPrediction(...(labelList.length ? labelList : [createMutedText(_("No label is probable enough"))]));
  else renderPrediction(createElement("b", {}, createClassLabel(result.predicted)), " ", createMutedText(formatPercent(ranked[0][1])));
  const createClassRows = (entries) => entries.map(([label, p]) => createBarRow(createLabel(label), formatPercent(p), p));
  const [disclosure, otherClasses] = [getElement("more-classes"), ranked.slice(VISIBLE_CLASSES)];
  const renderOtherClasses = () => getElement("other-probabilities").replaceChildren(...createClassRows(disclosure.open ? otherClasses : []));
  getElement("probabilities").replaceChildren(...createClassRows(ranked.slice(0, VISIBLE_CLASSES)));
  disclosure.hidden = !otherClasses.length;
  disclosure.firstElementChild.textContent = formatQuantity(otherClasses.length, ...(result.labels ? [_("{0} more label"), _("{0} more labels")] : [_("{0} more class"), _("{0} more classes")]));
  disclosure.ontoggle = renderOtherClasses;
  renderOtherClasses();

  getElement("explanation").hidden = isEmptyRow || result.runner_up === null;
  renderLabelChoice(result.labels ?? [result], createClassLabel);
}

// With several labels a row, each has its own explanation. The selection persists while its label is predicted.
function renderLabelChoice(explanations, createClassLabel) {
  const selected = explanations.find(({ predicted }) => predicted === selectedLabel) ?? explanations[0];
  const buttons = explanations.map((explanation, index) => {
    const onclick = () => {
      selectedLabel = explanation.predicted;
      renderLabelChoice(explanations, createClassLabel);
      getElement("label-choice").children[index].focus();
    };
    return createElement("button", { onclick, ariaPressed: explanation === selected }, createClassLabel(explanation.predicted));
  });
  getElement("label-choice").replaceChildren(...(buttons.length > 1 ? buttons : []));
  renderExplanation(selected, createClassLabel);
}

function renderExplanation(result, createClassLabel) {
  const predicted = createElement("mark", {}, createClassLabel(result.predicted));
  const runnerUp = createElement("mark", { className: "negative" }, createClassLabel(result.runner_up));
  getElement("legend").replaceChildren(...fillPattern(_("Evidence for {0} or for {1}, in log odds."), predicted, runnerUp));
  // Null encodes infinite log odds: the runner-up has probability zero.
  const contributions = result.evidence.map((item) => ({ ...item, logOdds: item.log_odds ?? Infinity }));
  const colorScale = computeScale(contributions);
  const texts = Object.entries(result.texts).filter(([, text]) => text.trim());
  const hasSeveralTexts = Object.keys(result.texts).length > 1;
  getElement("quotes").replaceChildren(...texts.flatMap(([column, text]) => [
    ...(hasSeveralTexts ? [createElement("h3", { className: "muted small" }, createLabel(column))] : []),
    highlightText(text, contributions.filter((item) => item.column === column), colorScale),
  ]));

  const rows = contributions.slice(0, MAX_CONTRIBUTIONS).map(({ label, column, logOdds }) => {
    const source = hasSeveralTexts && Object.hasOwn(result.texts, column) ? [createMutedText(" ", ...fillPattern(_("in {0}"), createLabel(column)))] : [];
    return { header: createElement("span", {}, createLabel(label), ...source), logOdds };
  });
  const omitted = contributions.slice(MAX_CONTRIBUTIONS);
  const omittedLogOdds = omitted.reduce((sum, item) => sum + item.logOdds, 0);
  if (omitted.length) rows.push({ header: createMutedText(_("{0} more, together", formatCount(omitted.length))), logOdds: omittedLogOdds });
  rows.push({ header: createMutedText(_("Before any evidence")), logOdds: result.prior ?? Infinity });
  const barScale = computeScale(rows);
  getElement("evidence").replaceChildren(...rows.map(({ header, logOdds }) => createBarRow(header, formatLogOdds(logOdds), logOdds / barScale, true)));

  const unknown = result.no_evidence.filter(({ reason }) => reason === "unknown word" || reason === "unseen category");
  const unknownList = unknown.slice(0, MAX_UNKNOWN_VALUES).map(({ value }) => value).join(", ");
  getElement("unknown-values").textContent = unknownList && _("Never seen in training: {0}", unknownList + (unknown.length > MAX_UNKNOWN_VALUES ? ", …" : ""));
}
