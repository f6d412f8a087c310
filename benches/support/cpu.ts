// The CPU time of a process and its descendants. Linux only.
import { globSync, readFileSync } from 'node:fs'

/** Each thread, with the nanoseconds that it has run. */
function threadsOf(pid: number): [string, number][] {
  return globSync(`/proc/${pid}/task/*`).flatMap((task) => {
    try {
      const children = readFileSync(`${task}/children`, 'utf8').split(' ').filter(Boolean).map(Number)
      const own: [string, number] = [task, Number.parseInt(readFileSync(`${task}/schedstat`, 'utf8'), 10)]
      return [own, ...children.flatMap(threadsOf)]
    } catch {
      // It has just ended.
      return []
    }
  })
}

/** The function that it returns gives the milliseconds since this call, without those of threads that have ended. */
export function watchCpu(pid: number) {
  const before = new Map(threadsOf(pid))
  return () => threadsOf(pid).reduce((sum, [task, ns]) => sum + ns - (before.get(task) ?? 0), 0) / 1e6
}
