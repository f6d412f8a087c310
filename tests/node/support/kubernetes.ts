// A Kubernetes API server on its own etcd. It judges manifests, and runs no pod.
import { generateKeyPairSync, randomUUID } from 'node:crypto'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { run, start } from './child.ts'
import { scratchDir } from './cleanup.ts'
import { freePort } from './net.ts'
import { PARTS } from './paths.ts'

export const program = (name: string) => join(PARTS, 'k8s/bin', name)

/** Returns a `kubectl` that reaches this server alone, and that fails on a warning too. */
export async function startKubernetes(t: TestContext) {
  const cwd = await scratchDir(t)
  const options = { cwd, stopSignal: 'SIGKILL' } as const
  const [etcd, peers] = [`http://127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`]
  const etcdArgs = [
    `--listen-client-urls=${etcd}`,
    `--advertise-client-urls=${etcd}`,
    `--listen-peer-urls=${peers}`,
    `--initial-advertise-peer-urls=${peers}`,
    `--initial-cluster=default=${peers}`,
  ]
  start(t, program('etcd'), etcdArgs, options)

  const [port, token] = [await freePort(), randomUUID()]
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 })
  await writeFile(join(cwd, 'accounts.key'), privateKey.export({ type: 'pkcs1', format: 'pem' }))
  await writeFile(join(cwd, 'tokens.csv'), `${token},tester,1,system:masters\n`)
  await writeFile(join(cwd, 'kubeconfig'), '')
  const serverArgs = [
    `--etcd-servers=${etcd}`,
    `--secure-port=${port}`,
    '--bind-address=127.0.0.1',
    '--advertise-address=127.0.0.1',
    '--endpoint-reconciler-type=none',
    '--cert-dir=certs',
    '--token-auth-file=tokens.csv',
    '--service-account-issuer=test',
    '--service-account-key-file=accounts.key',
    '--service-account-signing-key-file=accounts.key',
  ]
  const server = start(t, program('kube-apiserver'), serverArgs, options)

  const connection = [
    `--server=https://127.0.0.1:${port}`,
    `--token=${token}`,
    '--certificate-authority=certs/apiserver.crt',
    '--kubeconfig=kubeconfig',
    '--cache-dir=cache',
    '--warnings-as-errors',
  ]
  const kubectl = (args: string[], input?: string) => run(t, program('kubectl'), [...connection, ...args], { cwd, input })
  await server.ready(() => kubectl(['get', '--raw=/readyz']))
  return kubectl
}
