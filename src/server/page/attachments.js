// Files that go with a message: {name, url} for an image, and {name, text} for any other.

import { element } from "./dom.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const MOST_TEXT_BYTES = 4 * 1024 * 1024;

const asDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });

// Throws an error that a user can read.
export async function readAttachment(file, takesImages) {
  if (IMAGE_TYPES.includes(file.type)) {
    if (!takesImages) throw new Error("This model reads only text.");
    return { name: file.name, url: await asDataUrl(file) };
  }
  if (file.size > MOST_TEXT_BYTES) throw new Error(`${file.name} is larger than the limit of 4 MiB.`);
  const text = await file.text();
  if (/[\0\ufffd]/.test(text)) throw new Error(`${file.name} is neither UTF-8 text nor a JPEG, PNG, WebP or GIF image.`);
  return { name: file.name, text: text.replaceAll("\r\n", "\n") };
}

export function quoteFile({ name, text }) {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text.trimEnd()}\n${fence}`;
}

export const drawAttachment = ({ name, url }) => (url ? element("img", { src: url, alt: name }) : element("span", { className: "file" }, name));
