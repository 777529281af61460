// All of the page is built with these. Strings become text nodes, so nothing that a model or a user writes is markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (label, onclick) => element("button", { type: "button", onclick }, label);

export const sendsOnEnter = (event) => event.key === "Enter" && !event.shiftKey && !event.isComposing;

// Browsers give a page that came over plain HTTP, as on a phone at home, no `navigator.clipboard`.
export function copyButton(getText, ariaLabel) {
  const made = button("Copy", () => {
    const supply = (event) => {
      event.clipboardData.setData("text/plain", getText());
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    made.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    document.removeEventListener("copy", supply);
    setTimeout(() => (made.textContent = "Copy"), 1500);
  });
  return Object.assign(made, { ariaLabel });
}
