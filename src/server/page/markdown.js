// The Markdown that models write, as elements. `marked` only parses: no HTML of its making is used, so HTML in a reply
// stays text, and images in it are only links. What passes a limit below stays as it was written.

import { copyButton, element } from "./dom.js";

const MOST_CHARACTERS = 100_000;
const MOST_DEPTH = 16;
const MOST_HIGHLIGHTED = 20_000;
const MOST_MATHS = 4000;

const DISPLAY_MATHS = /^(?:\$\$([^]{1,4000}?)\$\$|\\\[([^]{1,4000}?)\\\])/;
// Not "$5 and $10".
const INLINE_MATHS = /^(?:\$(?![\s$])([^$\n]{0,1000}[^\s$\\])\$(?!\d)|\\\(([^]{1,1000}?)\\\))/;
// A few of these can expand without end.
const MACROS = /\\(?:[egx]?def|let|futurelet|(?:re)?newcommand|providecommand)(?![a-zA-Z])/;
const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#39;": "'" };

function readMaths(text, pattern, displayMode) {
  const found = pattern.exec(text);
  return found ? { type: "maths", raw: found[0], tex: found[1] ?? found[2], displayMode } : undefined;
}

marked.use({
  mangle: false,
  extensions: [
    { name: "maths", level: "block", tokenizer: (text) => readMaths(text, DISPLAY_MATHS, true) },
    {
      name: "maths",
      level: "inline",
      start: (text) => text.search(/\$|\\[([]/),
      tokenizer: (text) => readMaths(text, DISPLAY_MATHS, true) ?? readMaths(text, INLINE_MATHS, false),
    },
  ],
});

const unescaped = (text) => text.replace(/&(?:amp|lt|gt|quot|#39);/g, (escape) => ESCAPES[escape]);

function maths({ tex, raw, displayMode }) {
  if (tex.length > MOST_MATHS || MACROS.test(tex)) return raw;
  const node = element("span", { className: displayMode ? "maths display" : "maths" });
  try {
    katex.render(tex, node, { displayMode, trust: false, strict: "ignore", maxSize: 20 });
    return node;
  } catch {
    return raw;
  }
}

// Of what highlight.js writes, only the text and the classes are kept.
function highlighted(text, language) {
  if (text.length > MOST_HIGHLIGHTED || !hljs.getLanguage(language)) return [text];
  const parsed = new DOMParser().parseFromString(`<body>${hljs.highlight(language, text, true).value}`, "text/html");
  const copies = (parent) =>
    [...parent.childNodes].map((node) =>
      node.nodeType === Node.TEXT_NODE ? node.data : element("span", { className: node.className }, ...copies(node)));
  return copies(parsed.body);
}

function codeBlock({ text, lang }) {
  const language = /^[\w+#.-]{0,24}/.exec(lang ?? "")[0];
  const caption = element("figcaption", {}, element("span", {}, language), copyButton(() => text, "Copy code"));
  return element("figure", {}, caption, element("pre", { tabIndex: 0 }, element("code", {}, ...highlighted(text, language))));
}

function link(address, ...label) {
  const href = unescaped(address);
  if (!/^https?:\/\//i.test(href)) return element("span", {}, ...label);
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...label);
}

function render(token, depth) {
  if (depth > MOST_DEPTH) return token.raw;
  const inside = (parent) => parent.tokens.map((child) => render(child, depth + 1));
  const row = (cells, tag) => element("tr", {}, ...cells.map((cell) => element(tag, {}, ...inside(cell))));
  const item = (one) => element("li", {}, one.task ? (one.checked ? "☑ " : "☐ ") : "", ...inside(one));
  switch (token.type) {
    case "space": return "";
    case "text": return token.tokens ? element("span", {}, ...inside(token)) : token.raw;
    case "escape": return token.raw.slice(1);
    case "paragraph": return element("p", {}, ...inside(token));
    case "heading": return element(`h${Math.min(token.depth + 2, 6)}`, {}, ...inside(token));
    case "blockquote": case "strong": case "em": case "del": return element(token.type, {}, ...inside(token));
    case "hr": case "br": return element(token.type);
    case "list": return element(token.ordered ? "ol" : "ul", token.ordered ? { start: token.start } : {}, ...token.items.map(item));
    case "table": return element("table", {}, row(token.header, "th"), ...token.rows.map((cells) => row(cells, "td")));
    case "link": return link(token.href, ...inside(token));
    case "image": return link(token.href, unescaped(token.text) || "image");
    case "codespan": return element("code", {}, unescaped(token.text));
    case "code": return codeBlock(token);
    case "maths": return maths(token);
    case "html": return element(depth ? "span" : "p", {}, token.raw);
    default: return token.raw;
  }
}

function blocksOf(text) {
  const plain = [{ type: "html", raw: text }];
  try {
    return text.length > MOST_CHARACTERS ? plain : marked.lexer(text);
  } catch {
    return plain; // It nests deeper than the stack.
  }
}

// Draws a text that grows. Blocks that have not changed keep their nodes, and so any selection in them.
export class MarkdownView {
  #drawn = [];

  constructor(node) {
    this.node = node;
  }

  draw(text) {
    const blocks = blocksOf(text).filter((block) => block.type !== "space");
    const changed = this.#drawn.findIndex((old, at) => old.raw !== blocks[at]?.raw);
    for (const old of changed < 0 ? [] : this.#drawn.splice(changed)) old.node.remove();
    for (const block of blocks.slice(this.#drawn.length)) {
      this.node.append(render(block, 0));
      this.#drawn.push({ raw: block.raw, node: this.node.lastChild });
    }
  }
}
