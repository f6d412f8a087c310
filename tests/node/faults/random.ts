// Seeded choices. The seed fixes what is done, but not how the processes interleave.
import { hash } from 'node:crypto'

export class Random {
  readonly #seed: string
  #drawn = 0

  constructor(seed: string) {
    this.#seed = seed
  }

  /** A whole number from `least` to `most`. */
  between(least: number, most: number) {
    return least + (hash('sha256', `${this.#seed} ${this.#drawn++}`, 'buffer').readUInt32BE() % (most - least + 1))
  }

  chance(percent: number) {
    return this.between(1, 100) <= percent
  }

  pick<T>(items: readonly T[]) {
    return items[this.between(0, items.length - 1)]
  }

  shuffled<T>(items: readonly T[]) {
    const left = [...items]
    return items.map(() => left.splice(this.between(0, left.length - 1), 1)[0])
  }
}
