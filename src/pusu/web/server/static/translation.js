// The page follows the browser's language, with the catalogue of the command line.

export const language = navigator.languages.map((tag) => tag.split("-")[0]).find((code) => ["en", "zh"].includes(code)) ?? "en";
export const sentenceSeparator = language === "zh" ? "" : " ";
const catalog = language === "en" ? {} : await fetch(`${language}.json`).then((response) => response.json()).catch(() => ({}));

// The strings and nodes that result from replacing {0}, {1}, ... in `pattern` with `values`.
export const fillPattern = (pattern, ...values) => pattern.split(/\{(\d+)\}/).map((part, index) => (index % 2 ? values[part] : part));

// Without `values`, the placeholders stay, for `fillPattern`.
export function _(message, ...values) {
  const pattern = catalog[message] ?? message;
  return values.length ? fillPattern(pattern, ...values).join("") : pattern;
}
