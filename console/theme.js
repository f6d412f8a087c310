// Light or dark. The system's choice holds until the user picks the other one.

const SLOT = 'turnd theme'

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(SLOT) ?? ''
}

export function toggleTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'
  const next = (localStorage.getItem(SLOT) ?? system) === 'dark' ? 'light' : 'dark'
  if (next === system) localStorage.removeItem(SLOT)
  else localStorage.setItem(SLOT, next)
  applyTheme()
}
