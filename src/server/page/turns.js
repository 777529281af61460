// The two kinds of message. Each draws its `data`, which is what a chat stores.

import { drawAttachment, quoteFile } from "./attachments.js";
import { button, copyButton, element, sendsOnEnter } from "./dom.js";
import { MarkdownView } from "./markdown.js";
import { describeMiss } from "./misses.js";

const BURST_MS = 20;

// A turn's form in a request.
export function asMessage({ role, text, thoughts, attachments = [] }) {
  if (role === "assistant") return { role, content: text, ...(thoughts && { reasoning_content: thoughts }) };
  const whole = [...attachments.filter((one) => !one.url).map(quoteFile), text].join("\n\n");
  const images = attachments.filter((one) => one.url).map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role, content: images.length ? [...images, { type: "text", text: whole }] : whole };
}

export class UserTurn {
  // `onEdited` is called once the text has changed.
  constructor(data, onEdited) {
    Object.assign(this, { data, onEdited, node: element("article", { className: "message user", ariaLabel: "You" }) });
    this.show();
  }

  gallery() {
    return element("div", { className: "attachments" }, ...this.data.attachments.map(drawAttachment));
  }

  show() {
    this.editButton = button("Edit", () => this.edit());
    const footer = element("footer", {}, copyButton(() => this.data.text, "Copy message"), this.editButton);
    this.node.replaceChildren(this.gallery(), element("div", { className: "text" }, this.data.text), footer);
  }

  edit() {
    const field = element("textarea", { value: this.data.text, rows: 3, ariaLabel: "Edited message", required: !this.data.attachments.length });
    const leave = () => {
      this.show();
      this.editButton.focus();
    };
    const save = element("button", { className: "primary" }, "Save and send");
    const form = element("form", {}, field, element("div", { className: "buttons" }, button("Cancel", leave), save));
    form.onsubmit = (event) => {
      event.preventDefault();
      this.data.text = field.value;
      this.show();
      this.onEdited();
    };
    field.onkeydown = (event) => {
      if (event.key === "Escape") leave();
      if (!sendsOnEnter(event)) return;
      event.preventDefault();
      form.requestSubmit();
    };
    this.node.replaceChildren(this.gallery(), form);
    field.focus();
  }
}

export class Reply {
  sent = performance.now();

  // Until it ends, a reply is stored as one that was stopped.
  static blank = () => ({ role: "assistant", text: "", thoughts: "", figures: ["Stopped"] });

  constructor(data, onRegenerate) {
    this.data = data;
    this.thoughtsNode = element("div");
    this.thinking = element("details", { className: "thinking", hidden: true }, element("summary", {}, "Thinking"), this.thoughtsNode);
    this.view = new MarkdownView(element("div", { className: "text" }));
    this.figures = element("span", { className: "figures" });
    const actions = [copyButton(() => data.text, "Copy reply"), button("Regenerate", onRegenerate)];
    this.footer = element("footer", { hidden: true }, this.figures, ...actions);
    this.node = element("article", { className: "message assistant", ariaLabel: "Reply", ariaBusy: "true" }, this.thinking, this.view.node, this.footer);
  }

  take(chunk) {
    this.data.id = chunk.id;
    this.usage = chunk.usage ?? this.usage;
    const [choice] = chunk.choices;
    if (!choice || choice.delta.role) return;
    this.data.text += choice.delta.content ?? "";
    this.data.thoughts += choice.delta.reasoning_content ?? "";
    this.finish = choice.finish_reason;
    this.last = performance.now();
    this.first ??= this.last;
  }

  draw() {
    this.thinking.hidden = !this.data.thoughts;
    this.thoughtsNode.textContent = this.data.thoughts;
    this.view.draw(this.data.text.replace(/^ (?! )/, ""));
  }

  end(problem) {
    const parts = [{ abort: "Stopped", length: "Cut at the limit" }[this.finish]];
    if (this.usage) {
      const { completion_tokens: written, prompt_tokens: read, prompt_tokens_details: details } = this.usage;
      // A reply that came in one burst is timed from its request.
      const [tokens, since] = this.last - this.first < BURST_MS ? [written, this.sent] : [written - 1, this.first];
      parts.push(written > 1 ? `${written} tokens at ${((1000 * tokens) / (this.last - since)).toFixed(1)}/s` : `${written} tokens`);
      if (written > 0) parts.push(`first in ${((this.first - this.sent) / 1000).toFixed(2)} s`);
      parts.push(`${details.cached_tokens} of ${read} reused`);
      if (details.cache_miss) parts.push(describeMiss(details.cache_miss));
      if (details.unseen_tokens) parts.push(`${details.unseen_tokens} tokens out of sight`);
    }
    Object.assign(this.data, { figures: parts.filter(Boolean), problem });
    this.showEnded();
  }

  showEnded() {
    this.draw();
    this.node.ariaBusy = "false";
    this.footer.hidden = false;
    if (this.data.problem) this.footer.before(element("p", { className: "problem", role: "alert" }, this.data.problem));
    this.figures.textContent = this.data.figures.join(" · ");
  }
}
