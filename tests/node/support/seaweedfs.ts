// seaweedfs as an S3 server with one bucket.
import { rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import type { Json } from './api.ts'
import { start } from './child.ts'
import { defer, scratchDir } from './cleanup.ts'
import { fetchOk, freePort } from './net.ts'
import { PARTS } from './paths.ts'

const credentials = { accessKey: 'test-access-key', secretKey: 'test-secret-key' }

export async function startSeaweedfs(t: TestContext, bucket: string) {
  const cwd = await scratchDir(t)
  const identity = { name: 'turnd', credentials: [credentials], actions: ['Read', 'Write', 'List'] }
  await writeFile(join(cwd, 'keys.json'), JSON.stringify({ identities: [identity] }))

  const args = ['server', `-dir=${cwd}`, '-ip=127.0.0.1', '-ip.bind=127.0.0.1', '-master.telemetry=false']
  args.push('-master.volumeSizeLimitMB=64', '-volume.max=16', '-volume.minFreeSpace=0')
  args.push('-s3', '-s3.config=keys.json', '-s3.port.iceberg=0')
  args.push(`-filer.localSocket=${cwd}/filer.sock`, `-s3.localSocket=${cwd}/s3.sock`)
  const urls: Record<string, string> = {}
  for (const service of ['master', 'volume', 'filer', 's3']) {
    const [port, grpcPort] = [await freePort(), await freePort()]
    args.push(`-${service}.port=${port}`, `-${service}.port.grpc=${grpcPort}`)
    // No flag moves this socket, and a killed server leaves it behind.
    defer(t, () => rm(`/tmp/seaweedfs-${service}-grpc-${grpcPort}.sock`, { force: true }))
    urls[service] = `http://127.0.0.1:${port}`
  }

  // On SIGTERM it takes half a minute to stop.
  const weed = start(t, join(PARTS, 'seaweedfs/bin/weed'), args, { cwd, stopSignal: 'SIGKILL' })
  await weed.ready(() => fetchOk(`${urls.s3}/healthz`))
  await weed.ready(() => fetchOk(`${urls.master}/dir/assign?collection=${bucket}`))
  await fetchOk(`${urls.filer}/buckets/${bucket}/`, { method: 'POST' })

  /** The sizes of the objects under a prefix, as seaweedfs itself lists them. */
  async function sizesUnder(prefix: string): Promise<number[]> {
    const listing = await fetchOk(`${urls.filer}/buckets/${bucket}/${prefix}/`, { headers: { accept: 'application/json' } })
    const entries: Json[] = ((await listing.json()) as Json).Entries ?? []
    const isFolder = (entry: Json) => entry.Mode >= 2 ** 31
    const below = (entry: Json) => sizesUnder(`${prefix}/${encodeURIComponent(entry.FullPath.split('/').at(-1))}`)
    return (await Promise.all(entries.map((entry) => (isFolder(entry) ? below(entry) : [entry.FileSize])))).flat()
  }

  const env = {
    AWS_ACCESS_KEY_ID: credentials.accessKey,
    AWS_SECRET_ACCESS_KEY: credentials.secretKey,
    AWS_ENDPOINT: urls.s3,
    AWS_ALLOW_HTTP: 'true',
    AWS_REGION: 'us-east-1',
  }
  return { env, sizesUnder }
}
