// It runs before the page is painted, so that the other theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("ledger-theme") ?? "";
