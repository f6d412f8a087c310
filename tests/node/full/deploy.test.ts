// The Helm chart before a real API server, and the Compose file before Compose.
import assert from 'node:assert/strict'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type TestContext, test } from 'node:test'
import type { Json } from '../support/api.ts'
import { run } from '../support/child.ts'
import { program, startKubernetes } from '../support/kubernetes.ts'
import { CHECKOUT, PARTS } from '../support/paths.ts'
import { startTurnd } from '../support/turnd.ts'

const DEPLOY = join(CHECKOUT, 'deploy')
const REQUIRED = { image: { repository: 'turnd' }, existingSecret: 'turnd' }
const EVERYTHING = {
  config: `
    node.max_turns = 2000000
    producers.demo.kind = "demo"
    models.default = { chain = ["demo"], system = "Say \\"hi\\".\\n  {{ Twice }}" }
    prices.demo = { input = 1.25, output = 10 }`,
  env: [{ name: 'OTEL_SERVICE_NAME', value: 'chat' }],
  shutdown: { preStopSeconds: 10, drainSeconds: 600 },
  autoscaling: { targetTurns: 3000 },
  ipFamily: 'IPv6',
  ingress: { enabled: true, className: 'edge', host: 'chat.example.com', tlsSecret: 'chat' },
  networkPolicy: { egress: [{ ports: [{ port: 5432 }] }] },
  monitoring: { prometheusOperator: true, dashboard: true, labels: { release: 'metrics' } },
  podLabels: { team: 'chat' },
  podAnnotations: { note: 'yes' },
  volumes: [{ name: 'ca', secret: { secretName: 'ca' } }],
  volumeMounts: [{ name: 'ca', mountPath: '/etc/ca' }],
}

function render(t: TestContext, release: string, values: Json) {
  const args = ['template', release, join(DEPLOY, 'helm/turnd'), '--namespace=chat', '--values=-']
  return run(t, program('helm'), args, { input: JSON.stringify({ ...REQUIRED, ...values }) })
}

/** Stands in for one of the Prometheus Operator's kinds, and checks its metadata alone. */
function operatorKind(kind: string) {
  const [group, plural] = ['monitoring.coreos.com', `${kind.toLowerCase()}s`]
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } }
  const versions = [{ name: 'v1', served: true, storage: true, schema }]
  const spec = { group, scope: 'Namespaced', names: { kind, plural }, versions }
  return { apiVersion: 'apiextensions.k8s.io/v1', kind: 'CustomResourceDefinition', metadata: { name: `${plural}.${group}` }, spec }
}

test('an API server takes the chart strictly, under the restricted pod security level', async (t) => {
  const kubectl = await startKubernetes(t)
  const apply = async (manifests: string): Promise<Json> =>
    JSON.parse(await kubectl(['apply', '--namespace=chat', '--validate=strict', '--output=json', '--filename=-'], manifests))
  await kubectl(['create', 'namespace', 'chat'])
  await kubectl(['label', 'namespace', 'chat', 'pod-security.kubernetes.io/enforce=restricted'])
  for (const kind of ['PodMonitor', 'PrometheusRule']) await apply(JSON.stringify(operatorKind(kind)))
  await t.waitFor(() => kubectl(['get', 'podmonitors,prometheusrules']), { timeout: 30_000 })

  const releases = [
    { release: 'turnd', values: {}, objects: 7, drain: 120, grace: 140 },
    { release: 'fixed', values: { autoscaling: { enabled: false }, networkPolicy: { enabled: false } }, objects: 5, drain: 120, grace: 140 },
    { release: 'all', values: EVERYTHING, objects: 11, drain: 600, grace: 625 },
  ]
  for (const { release, values, objects, drain, grace } of releases) {
    const { items } = await apply(await render(t, release, values))
    assert.equal(items.length, objects)
    const { metadata, spec } = items.find(({ kind }: Json) => kind === 'Deployment').spec.template
    assert.equal(spec.terminationGracePeriodSeconds, grace)

    // The level is enforced on pods alone, and no controller runs here to make them.
    const pod = (name: string, more: Json) =>
      JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { ...metadata, name }, spec: { ...spec, ...more } })
    await apply(pod(release, {}))
    await assert.rejects(apply(pod('unrestricted', { securityContext: {} })), /violates PodSecurity "restricted/)

    const config = items.find(({ data }: Json) => data?.['turnd.toml']).data['turnd.toml']
    assert.match(config, new RegExp(`drain = "${drain}s"`))
    const api = await startTurnd(t, { config })
    assert.equal((await api.turn({ threadId: 't', content: 'Hi' })).receipt.status, 'complete')
  }
  const misspelt = (await render(t, 'turnd', {})).replace('enableServiceLinks', 'enableServiceLink')
  await assert.rejects(apply(misspelt), /unknown field/)

  await assert.rejects(apply(await render(t, 'agents', { agents: { enabled: true } })), /violate PodSecurity "restricted/)
  await kubectl(['label', '--overwrite', 'namespace', 'chat', 'pod-security.kubernetes.io/enforce=privileged'])
  for (const volume of [{}, { persistentVolumeClaim: { claimName: 'workspaces' } }]) {
    const { items } = await apply(await render(t, 'agents', { agents: { enabled: true, volume } }))
    const { spec } = items.find(({ kind }: Json) => kind === 'Deployment').spec.template
    const needed = { hostUsers: false, containers: [{ securityContext: { procMount: 'Unmasked' } }] }
    assert.partialDeepStrictEqual(spec, { ...needed, volumes: [{ name: 'agents', ...volume }] })
  }
})

test('the chart names what is wrong with its values', async (t) => {
  await assert.rejects(render(t, 'turnd', { existingSecret: '' }), /Set existingSecret/)
  await assert.rejects(render(t, 'turnd', { config: 'node.drain = "1h"' }), /Set shutdown.drainSeconds/)
  await assert.rejects(render(t, 'turnd', { config: '[node' }), /config is not valid TOML/)
  await assert.rejects(render(t, 'turnd', { replicaCount: 3 }), /replicaCount/)
})

test('Compose takes its file, but not without secrets, and turnd takes the settings', async (t) => {
  const compose = (env: NodeJS.ProcessEnv) => {
    const args = [`--file=${DEPLOY}/compose.yaml`, '--env-file=/dev/null', 'config', '--format=json']
    return run(t, join(PARTS, 'compose/bin/docker-compose'), args, { env })
  }
  await assert.rejects(compose({}), /put one into deploy\/.env/)
  const { services } = JSON.parse(await compose({ POSTGRES_PASSWORD: 'p', TURND_ADMIN_KEY: 'k' }))
  assert.equal(services.turnd.environment.TURND_DATABASE_URL, 'postgres://turnd:p@postgres/turnd')
  const api = await startTurnd(t, { config: await readFile(join(DEPLOY, 'turnd.toml'), 'utf8') })
  assert.equal((await api.turn({ threadId: 't', content: 'Hi' })).receipt.status, 'complete')
})
