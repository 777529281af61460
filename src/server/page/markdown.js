// The Markdown that models write, as elements. HTML in it stays text, images in it are only links, and what nests
// deeper than MOST_DEPTH stays as it was written.

import { element } from "./dom.js";

const MOST_DEPTH = 8;

const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const HEADING = /^(#{1,6})\s+(.*)$/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,})\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^(\s*)([-*+]|\d{1,9}[.)])\s+/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;

// Each span has a limit of length, so that marks which are never closed cost little.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,2})(?<code>.{1,1000}?)\k<ticks>/,
    /!?\[(?<label>[^\]\n]{1,300})\]\((?<url>https?:\/\/[^\s)]{1,2000})\)/,
    /\*\*(?=\S)(?<strong>.{1,1000}?)\*\*(?!\*)/,
    /~~(?=\S)(?<del>.{1,1000}?)~~/,
    /\*(?=[^\s*])(?<em>[^*\n]{0,1000}[^\s*])\*/,
    /\b_(?<underscored>[^_\n]{1,1000})_\b/,
  ].map((form) => form.source).join("|"),
  "g",
);

function span({ escaped, code, label, url, strong, del, em, underscored }, depth) {
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (url) return element("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, label);
  return element(strong ? "strong" : del ? "del" : "em", {}, inline(strong ?? del ?? em ?? underscored, depth + 1));
}

function inline(text, depth) {
  const nodes = new DocumentFragment();
  let done = 0;
  for (const match of depth < MOST_DEPTH ? text.matchAll(SPAN) : []) {
    nodes.append(text.slice(done, match.index), span(match.groups, depth));
    done = match.index + match[0].length;
  }
  nodes.append(text.slice(done));
  return nodes;
}

const indentOf = (line) => line.length - line.trimStart().length;
const cellsOf = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);

class Blocks {
  constructor(lines, depth) {
    Object.assign(this, { lines, depth, at: 0 });
  }

  read() {
    const nodes = new DocumentFragment();
    for (this.takeWhile((line) => !line.trim()); this.at < this.lines.length; this.takeWhile((line) => !line.trim())) {
      nodes.append(this.readerHere()?.call(this) ?? this.paragraph());
    }
    return nodes;
  }

  takeWhile(accepts) {
    const first = this.at;
    while (this.at < this.lines.length && accepts(this.lines[this.at])) ++this.at;
    return this.lines.slice(first, this.at);
  }

  // For any block but a paragraph.
  readerHere() {
    const line = this.lines[this.at];
    if (FENCE.test(line)) return this.code;
    if (HEADING.test(line)) return this.heading;
    if (RULE.test(line)) return this.rule;
    if (this.depth < MOST_DEPTH && QUOTE.test(line)) return this.quote;
    if (this.depth < MOST_DEPTH && ITEM.test(line)) return this.list;
    return line.includes("|") && TABLE_RULE.test(this.lines[this.at + 1] ?? "") ? this.table : null;
  }

  paragraph() {
    return element("p", {}, inline(this.takeWhile((line) => line.trim() && !this.readerHere()).join("\n"), 0));
  }

  code() {
    const opening = this.lines[this.at++];
    const fence = opening.match(FENCE)[1];
    const lines = this.takeWhile((line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
    ++this.at;
    const text = lines.map((line) => line.slice(Math.min(indentOf(opening), indentOf(line)))).join("\n");
    return element("pre", { tabIndex: 0 }, element("code", {}, text));
  }

  heading() {
    const [, marks, text] = this.lines[this.at++].match(HEADING);
    return element(`h${Math.min(marks.length + 2, 6)}`, {}, inline(text, 0));
  }

  rule() {
    ++this.at;
    return element("hr");
  }

  quote() {
    const lines = this.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return element("blockquote", {}, new Blocks(lines, this.depth + 1).read());
  }

  list() {
    const isNumbered = (item) => /\d/.test(item[2]);
    const first = this.lines[this.at].match(ITEM);
    const list = isNumbered(first) ? element("ol", { start: parseInt(first[2], 10) }) : element("ul");
    for (let item = first; item && isNumbered(item) === isNumbered(first); item = this.lines[this.at]?.match(ITEM)) {
      const opening = this.lines[this.at++].slice(item[0].length);
      const more = this.takeWhile((line) => !line.trim() || indentOf(line) > item[1].length);
      const lines = [opening, ...more.map((line) => line.slice(Math.min(item[0].length, indentOf(line))))];
      list.append(element("li", {}, new Blocks(lines, this.depth + 1).read()));
    }
    return list;
  }

  table() {
    const row = (line, tag) => element("tr", {}, ...cellsOf(line).map((cell) => element(tag, {}, inline(cell.trim(), 0))));
    const table = element("table", {}, row(this.lines[this.at], "th"));
    this.at += 2;
    for (const line of this.takeWhile((one) => one.includes("|"))) table.append(row(line, "td"));
    return table;
  }
}

export const renderMarkdown = (text) => new Blocks(text.split(/\r\n?|[\n\u2028\u2029]/), 0).read();
