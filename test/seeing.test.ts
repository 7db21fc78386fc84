import { readFileSync } from 'node:fs';
import { openLink } from '@tacet/client/link';
import { startTelemetry, telemetrySchema } from '@tacet/runtime/telemetry';
import { afterAll, expect, it, onTestFinished } from 'vitest';
import { rpc, send, textOf } from './support/calls.ts';
import { startExpressAgent } from './support/express-agent.ts';
import { startMock } from './support/outer.ts';
import { startStack } from './support/stack.ts';

const telemetry = await startTelemetry(telemetrySchema.parse({}), { service: 'test', ready: async () => true });
const scrape = async () => (await fetch(`${telemetry.url}/metrics`)).text();
const doomed = await startExpressAgent();
const rude = await startMock((request, response) => {
  if (request.method === 'GET') return void response.writeHead(404).end();
  const data = [{ '@type': 'type.googleapis.com/google.rpc.ErrorInfo', reason: 'ITS_OWN_WORDS' }];
  const error = { code: 7, message: 'no', data };
  response.setHeader('content-type', 'application/json').end(JSON.stringify({ jsonrpc: '2.0', id: null, error }));
});
const stack = await startStack({
  gateway: (url) => ({
    agents: { demo: url, doomed: doomed.url, rude: { url: rude.url, endpoint: rude.url, dialect: 'jsonrpc-1.0' } },
  }),
});
afterAll(() => Promise.all([stack.close(), rude.close(), telemetry.close()]));

it('an agent that dies shows as down, though nobody calls it', async () => {
  await doomed.close();
  const page = await scrape();
  for (const line of ['"demo"} 1', '"doomed"} 0', '"rude"} 1']) {
    expect(page).toContain(`tacet_gateway_agent_up{agent=${line}`);
  }
});

it("calls count by agent and outcome, under no name of a caller's or an agent's choosing", async () => {
  const link = await openLink({ ...stack.link, profile: 'cover', rate: 4 });
  onTestFinished(() => link.destroy());
  const calls = [send('hi'), send('stream 2 1', 'SendStreamingMessage'), rpc('GetTask', { id: 'none' })];
  calls.push(...['doomed', 'rude', 'made-up'].map((agent) => ({ ...send('hi'), agent })));
  await Promise.all(calls.map((call) => textOf(link.call(call))));
  const page = await scrape();
  expect(page.match(/(?<=^tacet_gateway_agent_calls_total).* [1-9]$/gm)?.sort()).toEqual([
    '{agent="",outcome="UNKNOWN_AGENT"} 1',
    '{agent="demo",outcome="TASK_NOT_FOUND"} 1',
    '{agent="demo",outcome="ok"} 2',
    '{agent="doomed",outcome="AGENT_UNREACHABLE"} 1',
    '{agent="rude",outcome="AGENT_ERROR"} 1',
  ]);
  expect(page).toContain('tacet_gateway_agent_answer_seconds_count{agent="demo"} 2');
  expect(page).not.toMatch(/made-up|ITS_OWN_WORDS/);
});

it('the dashboard asks only for metrics that a gateway has', async () => {
  const dashboard = readFileSync(new URL('../infra/grafana/gateway.json', import.meta.url), 'utf8');
  const page = await scrape();
  const absent = [...new Set(dashboard.match(/tacet_\w+/g))].filter(
    (name) => !new RegExp(`^${name}[ {]`, 'm').test(page),
  );
  // This gateway has no certificate and no verifier, and was not started by the command.
  expect(absent.sort()).toEqual([
    'tacet_certificate_expiry_timestamp_seconds',
    'tacet_gateway_delegation_decisions_total',
    'tacet_reload_failed',
  ]);
});
