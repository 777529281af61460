// A narrow window shows one of the three panes at a time.

const tabs = document.querySelectorAll("nav button");

export function showPane(pane) {
  document.body.dataset.pane = pane;
  for (const tab of tabs) tab.setAttribute("aria-pressed", tab.dataset.pane === pane);
}

for (const tab of tabs) tab.onclick = () => showPane(tab.dataset.pane);
