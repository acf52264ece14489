// Gives Node the globals of a browser.
/* eslint-disable @typescript-eslint/no-require-imports */
const { JSDOM } = require('jsdom');

const { window } = new JSDOM('<!doctype html><body></body>', { url: 'http://grafana.test/', pretendToBeVisual: true });
class Observer {
  observe() {}
  unobserve() {}
  disconnect() {}
}
Object.assign(window, {
  ResizeObserver: Observer,
  IntersectionObserver: Observer,
  matchMedia: () => ({ matches: false, addEventListener() {}, removeEventListener() {}, addListener() {}, removeListener() {} }),
  grafanaBootData: { settings: { featureToggles: {} }, user: {}, navTree: [] },
});
window.HTMLCanvasElement.prototype.getContext = () => ({ measureText: (text) => ({ width: text.length * 8 }) });
for (const name of Object.getOwnPropertyNames(window)) {
  if (!(name in globalThis) && !name.startsWith('_')) {
    globalThis[name] = window[name];
  }
}
Object.assign(globalThis, { self: globalThis, Event: window.Event, CustomEvent: window.CustomEvent, Path2D: Object });
