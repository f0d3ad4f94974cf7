// Element builders and formatters. User data is only ever inserted as text nodes.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A line break is allowed after each underscore, which avoids a break inside a word.
export const createLabel = (value) => createElement("bdi", {}, ...String(value).split(/(?<=_)/).flatMap((part) => [createElement("wbr"), part]).slice(1));
export const createMutedText = (...children) => createElement("span", { className: "muted" }, ...children);
export const formatCount = (count) => Math.round(count).toLocaleString("en");
export const formatQuantity = (count, singular, plural) => (Math.round(count) === 1 ? singular : plural).replace("{0}", formatCount(count));
export const formatPercent = (p) => (p > 0.999 && p < 1 ? ">99.9%" : p > 0 && p < 0.001 ? "<0.1%" : `${(100 * p).toFixed(1)}%`);
