import { svg } from './dom.js'

const RING = 'M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0'

/** Strokes on a grid of 24. */
const PATHS = {
  alert: `${RING}M12 7.5v5.5M12 16.4v.1`,
  ask: `${RING}M9.5 9.7a2.5 2.5 0 1 1 3.7 2.2c-.8.4-1.2.9-1.2 1.6M12 16.6v.1`,
  chart: 'M4 20h16M7 16v-5M12 16V5M17 16V9',
  chat: 'M6 4h12a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-7l-4 4v-4H6a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2',
  check: 'M5 12.5l4.5 4.5L19 7.5',
  chevron: 'M9.5 6.5 15 12l-5.5 5.5',
  clip: 'M16 8v8a4.5 4.5 0 0 1-9 0V7a3 3 0 0 1 6 0v8.5a1.5 1.5 0 0 1-3 0V8',
  close: 'M6.5 6.5l11 11M17.5 6.5l-11 11',
  copy: 'M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2M5.5 15A2 2 0 0 1 4 13V6a2 2 0 0 1 2-2h7a2 2 0 0 1 2 1.5',
  edit: 'M4.5 19.5l1-4.5L16 4.5 19.5 8 9 18.5zM13.5 7l3.5 3.5',
  file: 'M6 3.5h8l4 4v13H6zM13.5 4v4h4',
  hook: 'M4 13l2.5-8h11l2.5 8v6H4zM4 13h4.5l1 2.5h5l1-2.5H20',
  inspect: 'M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20',
  key: 'M12 15.5a4 4 0 1 1-8 0 4 4 0 0 1 8 0M11 12.5l8-8M16 7.5l3 3',
  leave: 'M10 4H5v16h5M10 12h10M16.5 8l4 4-4 4',
  menu: 'M4 7h16M4 12h16M4 17h16',
  nodes: 'M4 4.5h16v6H4zM4 13.5h16v6H4zM7.5 7.5h.1M7.5 16.5h.1',
  plus: 'M12 5v14M5 12h14',
  pulse: 'M3 12h4l3-7 4 14 3-7h4',
  retry: 'M19 13a7 7 0 1 1-2.5-6.4L19 9M19 4v5h-5',
  send: 'M12 19V5.5M6 11l6-6 6 6',
  stop: 'M7 7h10v10H7z',
  theme: `${RING}M12 3v18M12 8.5l4.5-4M12 14l8-7M12 19.5l8.5-7.5`,
  thought: 'M12 4l2 6 6 2-6 2-2 6-2-6-6-2 6-2z',
  tool: 'M8.5 7.5 4 12l4.5 4.5M15.5 7.5 20 12l-4.5 4.5',
  trash: 'M4.5 7h15M9.5 7V4h5v3M6.5 7l1 13h9l1-13',
}

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg('svg', { class: `icon icon-${name}`, viewBox: '0 0 24 24', 'aria-hidden': 'true' }, svg('path', { d: PATHS[name] }))
