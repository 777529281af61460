// The two kinds of message, each with its elements and its form in a request.

import { button, element } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

const BURST_MS = 20;

export const sendsOnEnter = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing;

export class UserTurn {
  // `onEdited` is called with the turn once its text has changed.
  constructor(text, images, onEdited) {
    Object.assign(this, { text, images, onEdited, node: element("article", { className: "message user", ariaLabel: "You" }) });
    this.show();
  }

  message() {
    const images = this.images.map((url) => ({ type: "image_url", image_url: { url } }));
    return { role: "user", content: images.length ? [...images, { type: "text", text: this.text }] : this.text };
  }

  gallery() {
    return element("div", { className: "images" }, ...this.images.map((src) => element("img", { src, alt: "Your image" })));
  }

  show() {
    this.editButton = button("Edit", () => this.edit());
    this.node.replaceChildren(this.gallery(), element("div", { className: "text" }, this.text), element("footer", {}, this.editButton));
  }

  edit() {
    const field = element("textarea", { value: this.text, rows: 3, ariaLabel: "Edited message", required: !this.images.length });
    const leave = () => {
      this.show();
      this.editButton.focus();
    };
    const save = element("button", { className: "primary" }, "Save and send");
    const form = element("form", {}, field, element("div", { className: "buttons" }, button("Cancel", leave), save));
    form.onsubmit = (event) => {
      event.preventDefault();
      this.text = field.value;
      this.show();
      this.onEdited(this);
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
  text = "";
  thoughts = "";
  sent = performance.now();

  // `onRegenerate` is called with the reply.
  constructor(onRegenerate) {
    this.thoughtsNode = element("div");
    this.thinking = element("details", { className: "thinking", hidden: true }, element("summary", {}, "Thinking"), this.thoughtsNode);
    this.textNode = element("div", { className: "text" });
    this.figures = element("span", { className: "figures" });
    this.footer = element("footer", { hidden: true }, this.figures, button("Regenerate", () => onRegenerate(this)));
    this.node = element("article", { className: "message assistant", ariaLabel: "Reply", ariaBusy: "true" }, this.thinking, this.textNode, this.footer);
  }

  message() {
    return { role: "assistant", content: this.text, ...(this.thoughts && { reasoning_content: this.thoughts }) };
  }

  take(chunk) {
    this.id = chunk.id;
    this.usage = chunk.usage ?? this.usage;
    const [choice] = chunk.choices;
    if (!choice || choice.delta.role) return;
    this.text += choice.delta.content ?? "";
    this.thoughts += choice.delta.reasoning_content ?? "";
    this.finish = choice.finish_reason;
    this.last = performance.now();
    this.first ??= this.last;
  }

  draw() {
    this.thinking.hidden = !this.thoughts;
    this.thoughtsNode.textContent = this.thoughts;
    this.textNode.replaceChildren(renderMarkdown(this.text.replace(/^ (?! )/, "")));
  }

  end(problem) {
    this.draw();
    this.node.ariaBusy = "false";
    this.footer.hidden = false;
    if (problem) this.footer.before(element("p", { className: "problem", role: "alert" }, problem));
    const parts = [{ abort: "Stopped", length: "Cut at the limit" }[this.finish]];
    if (this.usage) {
      const { completion_tokens: written, prompt_tokens: read, prompt_tokens_details: details } = this.usage;
      // A reply that came in one burst is timed from its request.
      const [tokens, since] = this.last - this.first < BURST_MS ? [written, this.sent] : [written - 1, this.first];
      parts.push(written > 1 ? `${written} tokens at ${((1000 * tokens) / (this.last - since)).toFixed(1)}/s` : `${written} tokens`);
      if (written > 0) parts.push(`first in ${((this.first - this.sent) / 1000).toFixed(2)} s`);
      parts.push(`${details.cached_tokens} of ${read} reused`);
    }
    this.figures.textContent = parts.filter(Boolean).map((part) => part.replaceAll(" ", "\u00a0")).join(" · ");
  }
}
