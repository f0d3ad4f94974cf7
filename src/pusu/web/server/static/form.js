// The form, with one field for each of the model's columns.

import { createElement, createLabel, createMutedText, getElement } from "./elements.js";
import { _ } from "./translation.js";

let fields = new Map(); // column name -> { definition, label, input }

// The control follows from the column's JSON schema, so a new column kind needs no change here.
function createControl({ kind, values, more: omittedCount }, schema, index) {
  if (schema.format === "date") return [createElement("input", { type: kind === "datetime" ? "datetime-local" : "date" })];
  if (![schema.type].flat().includes("string")) return [createElement("input", { inputMode: "decimal" })];
  if (schema.items) return [createElement("textarea", { rows: 3, placeholder: "[0.12, -0.5, ...]" })];
  if (!values) return [createElement("textarea", { rows: 5, dir: "auto", placeholder: _("Type or paste a text") })];
  const options = values.toSorted(new Intl.Collator([], { numeric: true }).compare).map((value) => new Option(value, value));
  if (!omittedCount) return [createElement("select", {}, new Option("", ""), ...options)];
  const input = createElement("input");
  input.setAttribute("list", `values-${index}`);
  return [input, createElement("datalist", { id: `values-${index}` }, ...options)];
}

function createField(field, schema, index) {
  const [input, ...siblings] = createControl(field, schema, index);
  const hint = field.range ? [" ", createMutedText(_("usually {0} to {1}", ...field.range))] : [];
  const caption = createElement("span", {}, createLabel(field.name), ...hint);
  return { input, label: createElement("label", { className: input.localName === "textarea" ? "text" : "" }, caption, input, ...siblings) };
}

// A field that has not changed keeps its element, so a new model does not interrupt typing.
export function renderForm(modelFields, rowSchema) {
  const { properties } = rowSchema.anyOf?.at(-1) ?? rowSchema;
  const [form, previousFields] = [getElement("row"), fields];
  const focusedName = previousFields.keys().find((name) => previousFields.get(name).input === document.activeElement);
  fields = new Map(modelFields.map((field, index) => {
    const [definition, previous] = [JSON.stringify([field, properties[field.name], index]), previousFields.get(field.name)];
    if (previous?.definition === definition) return [field.name, previous];
    const { input, label } = createField(field, properties[field.name], index);
    input.value = previous?.input.value ?? "";
    return [field.name, { definition, input, label }];
  }));
  for (const [name, { label }] of previousFields) if (fields.get(name)?.label !== label) label.remove();
  fields.values().forEach(({ label }, index) => label.isConnected || form.insertBefore(label, form.children[index] ?? null));
  fields.get(focusedName)?.input.focus();
  getElement("main").classList.toggle("long-form", fields.size > 6);
}

// The cells that are filled in. A browser reports a partly typed date as an empty value, so that is an error here.
export function readRow() {
  for (const [name, { input }] of fields) {
    if (input.validity.badInput) throw new Error(_('"{0}" is incomplete. Finish it, or clear it.', name));
  }
  return Object.fromEntries(fields.entries().map(([name, { input }]) => [name, input.value]).filter(([, value]) => value.trim()));
}

export const focusFirstField = () => fields.values().next().value?.input.focus();
