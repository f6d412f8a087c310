// nginx as a reverse proxy, with every proxy setting at its default.
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { start } from './child.ts'
import { scratchDir } from './cleanup.ts'
import { fetchOk, freePort } from './net.ts'

export async function startNginx(t: TestContext, upstream: string) {
  const dir = await scratchDir(t)
  const address = `127.0.0.1:${await freePort()}`
  const tempPaths = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${kind};`)
  await writeFile(
    join(dir, 'nginx.conf'),
    `daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  ${tempPaths.join('\n  ')}
  server {
    listen ${address};
    location / { proxy_pass ${upstream}; }
  }
}
`,
  )
  const url = `http://${address}`
  await start(t, 'nginx', ['-p', dir, '-c', 'nginx.conf', '-e', 'stderr']).ready(() => fetchOk(`${url}/healthz`))
  return url
}
