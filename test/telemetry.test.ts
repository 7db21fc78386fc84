import { randomBytes, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { startSidecar } from '@tacet/client';
import { startDemoAgent } from '@tacet/loadtest/agent';
import { expect, it, onTestFinished } from 'vitest';
import { alice, chain, root, saved } from '../ca2a/test/support/parties.ts';
import { eventually, post, rpc, saying, startWebhook } from './support/a2a.ts';
import { runTacet, startTacet } from './support/cli.ts';
import { startMock } from './support/outer.ts';
import { scratchDir } from './support/scratch.ts';
import { freePort, INTERACTIVE } from './support/stack.ts';

/** From the range kept for documentation. It only ever appears in a header. */
const CLIENT_ADDRESS = '203.0.113.77';

it('the logs, metrics and spans of a full run hold no address, id, token, secret or content', async () => {
  const closing = <T extends { close(): unknown }>(part: T) => {
    onTestFinished(async () => void (await part.close()));
    return part;
  };
  const spans: string[] = [];
  const collector = closing(
    await startMock(async (request, response) => {
      spans.push((await buffer(request)).toString());
      response.end('{}');
    }),
  );
  const agent = closing(await startDemoAgent());
  const hook = closing(await startWebhook());
  const [data, port, relaySecret] = [scratchDir(), await freePort(), randomBytes(24).toString('hex')];
  const observed = { drainTimeout: 1, logLevel: 'debug', otlpUrl: `${collector.url}/v1/traces`, traceRatio: 1 };

  const relay = startTacet([
    ...[
      'relay',
      '--gateway',
      `http://127.0.0.1:${port}/.well-known/ohttp-gateway`,
      '--gateway-secret-file',
      saved(relaySecret),
    ],
    ...['--trusted-proxy', '127.0.0.1', '--config', saved(observed)],
  ]);
  const [relayUrl] = await relay.waitFor(/http:\S+\/ohttp$/m);
  const agents = {
    demo: { url: agent.url, ca2a: { mode: 'optional', trustedRoots: [root.publicKey], allow: ['read'] } },
  };
  const gateway = startTacet([
    ...[
      'gateway',
      '--data',
      data,
      '--port',
      `${port}`,
      '--relay-url',
      relayUrl,
      '--relay-secret-file',
      saved(relaySecret),
    ],
    ...['--tick', '40', '--config', saved({ ...observed, agents })],
  ]);
  const [, address] = await gateway.waitFor(/^demo: (\S+)/m);
  const account = (await runTacet(['account', 'add', 'customer-initech', '--data', data])).stdout.trim();

  // Allowed, refused and malformed traffic, under both profiles, with push and delegation.
  const secret = {
    text: 'the merger closes on friday',
    contextId: randomUUID(),
    bearer: 'hunter2hunter2',
    hookToken: 'open sesame',
  };
  const delegation = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read', seal: true };
  const common = { address, account, onWarning: () => {} };
  const covered = await startSidecar({ ...common, data: scratchDir() });
  const delegated = await startSidecar({ ...common, data: scratchDir(), ...INTERACTIVE, delegation });
  onTestFinished(async () => void (await Promise.all([covered.destroy(), delegated.destroy()])));
  const push = { taskPushNotificationConfig: { url: hook.url, token: secret.hookToken } };
  const headers = { authorization: `Bearer ${secret.bearer}` };
  const { result } = await rpc(
    covered.url,
    'SendMessage',
    saying(secret.text, { contextId: secret.contextId }, push),
    headers,
  );
  await eventually(() => expect(hook.states()).toContain('TASK_STATE_COMPLETED'));
  await (
    await post(delegated.url, { jsonrpc: '2.0', id: 1, method: 'SendStreamingMessage', params: saying(secret.text) })
  ).text();
  expect(
    (await rpc(delegated.url, 'SendMessage', saying(secret.text), { 'tacet-capability': 'write' })).error,
  ).toBeDefined();
  expect((await rpc(delegated.url, 'GetTask', { id: result.task.id })).error.code).toBe(-32001);
  for (const type of ['message/ohttp-req', 'message/ohttp-chunked-req', 'text/plain']) {
    const outer = {
      'content-type': type,
      'x-forwarded-for': CLIENT_ADDRESS,
      traceparent: `00-${'7e'.repeat(16)}-${'7e'.repeat(8)}-01`,
    };
    expect((await post(`${relayUrl}?${encodeURIComponent(secret.bearer)}`, secret.text, outer)).ok).toBe(false);
    expect((await post(relayUrl, secret.text, outer)).ok).toBe(false);
  }
  await agent.close();
  expect((await rpc(covered.url, 'SendMessage', saying(secret.text))).error).toBeDefined();

  const metrics = [];
  for (const { output } of [gateway, relay])
    metrics.push(await (await fetch(`${/"metrics":"([^"]+)"/.exec(output.stderr)![1]}/metrics`)).text());
  await Promise.all([covered.destroy(), delegated.destroy()]);
  const stopped = await Promise.all([gateway.stop('SIGTERM'), relay.stop('SIGTERM')]);
  expect(stopped.map(({ code }) => code)).toEqual([0, 0]);
  const logs = stopped.map(({ stderr }) => stderr).join('');

  expect(
    logs
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line).msg),
  ).toContain('The gateway is draining.');
  expect(metrics[0]).toMatch(/tacet_gateway_calls_total\{operation="SendMessage",outcome="admitted".*\} [1-9]/);
  expect(metrics[0]).toMatch(/tacet_gateway_late_replies_total\{over_ms="10"/);
  // This run has no audit webhook, hub, workers or certificate, and its sidecars serve no metrics.
  const alerted = readFileSync(new URL('../infra/prometheus/alerts.yaml', import.meta.url), 'utf8').match(
    /tacet_\w+/g,
  )!;
  expect(
    [...new Set(alerted)]
      .filter((name) => !metrics.join('\n').includes(`# TYPE ${name.replace(/_bucket$/, '')} `))
      .sort(),
  ).toEqual([
    'tacet_audit_deliveries_total',
    'tacet_certificate_expiry_timestamp_seconds',
    'tacet_hub_link_cells_total',
    'tacet_hub_link_up',
    'tacet_relay_worker_busy_seconds_total',
    'tacet_relay_worker_memory_bytes',
    'tacet_sidecar_gateway_up',
  ]);
  expect(spans.join()).toMatch(/tacet-gateway.*SendMessage/s);

  const everything = [logs, ...metrics, ...spans].join('\n');
  const known = [
    ...Object.values(secret),
    CLIENT_ADDRESS,
    account,
    'initech',
    relaySecret,
    result.task.id,
    '7e7e7e7e',
    hook.url,
    agent.url,
  ];
  expect(known.filter((value) => everything.includes(value))).toEqual([]);
  // Tokens, claims, call ids and keys are not known here, but all are long and random. Span ids and the operator's own
  // signing key are the only such values that may appear.
  const unexplained = everything
    .replace(/"(traceId|spanId|parentSpanId|signer)":"\w+"/g, '')
    .match(/[\w-]{20,}/g)
    ?.filter((word) => /\d/.test(word) && /[a-z]/i.test(word));
  expect(unexplained ?? []).toEqual([]);
});
