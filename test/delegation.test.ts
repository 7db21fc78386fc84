import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { EXTENSION_URI } from '@tacet/ca2a';
import { decodeHandle, Key, recordIn } from '@tacet/ca2a/extension';
import { startSidecar } from '@tacet/client';
import { afterAll, beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';
import { proveHolder } from '../ca2a/src/proof.ts';
import { ChannelKey } from '../ca2a/src/sealing.ts';
import { startGuardedAgent } from '../ca2a/test/support/guarded-agent.ts';
import { alice, bob, callee, chain, root, saved } from '../ca2a/test/support/parties.ts';
import { runDelegationDemo } from '../cli/src/demo/delegation.ts';
import { runTacet } from './support/cli.ts';
import { scratchDir } from './support/scratch.ts';
import { INTERACTIVE, startStack } from './support/stack.ts';

const policy = { trustedRoots: [root.publicKey], allow: ['read', 'write'] };
const authority = { key: saved(alice.toPem()), chain: saved(chain), capability: 'read' };

/** A sidecar until the test ends, and a plain A2A caller of it. */
async function sidecarFor(address: string, delegation?: object, more?: object) {
  const sidecar = await startSidecar({ address, data: scratchDir(), ...INTERACTIVE, delegation, ...more });
  onTestFinished(() => sidecar.destroy());
  const post = (method: string, text: string, { headers = {}, message = {}, configuration }: any = {}) =>
    fetch(sidecar.url, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'a2a-version': '1.0', ...headers },
      body: JSON.stringify({
        ...{ jsonrpc: '2.0', id: 1, method },
        params: {
          configuration,
          message: { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }], ...message },
        },
      }),
    });
  const send = async (text: string, options?: object): Promise<any> =>
    (await post('SendMessage', text, options)).json();
  return { url: sidecar.url, post, send };
}

describe('a verifier in the gateway', () => {
  let stack: Awaited<ReturnType<typeof startStack>>;
  beforeAll(async () => {
    stack = await startStack({
      gateway: (url) => ({
        agents: { demo: { url, ca2a: policy }, lenient: { url, ca2a: { ...policy, mode: 'optional' } }, plain: url },
      }),
    });
  });
  afterAll(() => stack.close());
  const heard = (text: string) => stack.agent.received.filter(({ body }) => JSON.stringify(body ?? '').includes(text));

  it('is declared on the card', async () => {
    const { url } = await sidecarFor(stack.address);
    const response = await fetch(`${url}/.well-known/agent-card.json`, { headers: { 'a2a-version': '1.0' } });
    const { capabilities }: any = await response.json();
    expect(capabilities.extensions).toContainEqual(expect.objectContaining({ uri: EXTENSION_URI, required: true }));
  });

  it('gives the agent the opened message and two headers, and the caller its record', async () => {
    const { send } = await sidecarFor(stack.address, { ...authority, seal: true });
    const { result } = await send('sealed words', { message: { messageId: 'patterned-1', contextId: 'mine' } });
    expect(result.task).toMatchObject({ contextId: 'mine', artifacts: [{ parts: [{ text: 'sealed words' }] }] });
    expect(recordIn(result.task)).toMatchObject({ subject: alice.publicKey, receipt: { capability: 'read' } });
    const [{ headers, body }] = heard('sealed words') as any;
    expect(headers).toMatchObject({ 'tacet-capability': 'read', 'tacet-delegation': expect.stringMatching(/^v1\./) });
    expect(JSON.stringify(body)).not.toContain(Key.chain);
    expect(JSON.stringify(body)).not.toContain('urn:tacet:ca2a');
  });

  it('a header narrows what one call delegates, never widens it, and stays in the client', async () => {
    const delegating = { ...authority, delegate: ['read', 'write'], delegateTo: bob.publicKey };
    const { send } = await sidecarFor(stack.address, delegating, { forwardHeaders: ['tacet-delegate'] });
    const granted = async (value?: string) => {
      const text = randomUUID();
      const { error } = await send(text, { headers: value === undefined ? {} : { 'tacet-delegate': value } });
      if (error) return [error.data[0].reason, heard(text).length];
      const [{ headers }] = heard(text) as any;
      expect(headers).not.toHaveProperty('tacet-delegate');
      return decodeHandle(headers['tacet-delegation']).grant?.scope;
    };
    const asked = ['%77rite', undefined, 'none', '', 'read, admin'];
    const expected = [['write'], ['read', 'write'], undefined, undefined, ['NOT_DELEGATED', 0]];
    expect(await Promise.all(asked.map(granted))).toEqual(expected);
  });

  it('guards streams, and returns the record with the first event', async () => {
    const { post } = await sidecarFor(stack.address, authority);
    const events = (await (await post('SendStreamingMessage', 'stream 2')).text()).match(/^data: .*/gm)!;
    expect(events.map((event) => event.includes('"receipt"'))).toEqual([true, ...events.slice(1).map(() => false)]);
    expect(events.at(-1)).toContain('COMPLETED');
  });

  it('a refusal never reaches the agent, and comes back with its record', async () => {
    const { send } = await sidecarFor(stack.address, authority);
    const { error } = await send('overreach', { headers: { 'tacet-capability': 'admin' } });
    expect(error.data[0]).toMatchObject({ reason: 'SCOPE_NOT_PERMITTED', domain: 'tacet' });
    expect(JSON.parse(error.data[0].metadata.record).decision).toBe('deny');
    expect(heard('overreach')).toEqual([]);
  });

  it('plain A2A passes only where the mode allows, and partial metadata nowhere', async () => {
    const [strict, lenient] = [await sidecarFor(stack.address), await sidecarFor(stack.gateway.address('lenient'))];
    expect((await strict.send('unsigned')).error.code).toBe(-32008);
    const partial = await lenient.send('unsigned', { message: { metadata: { [Key.capability]: 'read' } } });
    expect(partial.error.data[0].reason).toBe('TRANSPORT_ERROR');
    const posing = await lenient.send('unsigned', { headers: { 'tacet-capability': 'admin' } });
    expect(posing.error.data[0].reason).toBe('NOT_DELEGATED');
    expect(heard('unsigned')).toEqual([]);
    await lenient.send('ordinary');
    expect(heard('ordinary')[0]!.headers).not.toHaveProperty('tacet-capability');
  });

  it('a message that was to be sealed is never sent to an agent without cA2A', async () => {
    const { send } = await sidecarFor(stack.gateway.address('plain'), { ...authority, seal: true });
    expect((await send('for no eyes')).error.data[0].reason).toBe('CA2A_NOT_OFFERED');
    expect(heard('for no eyes')).toEqual([]);
  });

  it('from the command line: a sealed send, the export, and its audit', async () => {
    const flags = ['--key', authority.key, '--chain', authority.chain, '--capability', 'write', '--seal'];
    const sent = await runTacet(['send', stack.address, 'by hand', ...flags]);
    expect(sent).toMatchObject({ code: 0, stdout: expect.stringContaining('by hand') });
    const exported = saved((await runTacet(['records', 'export', '--data', stack.data])).stdout);
    const audit = await runTacet([
      'verify-dag',
      '--dag',
      exported,
      '--trusted-root',
      root.publicKey,
      '--require-signed',
      '--tree',
    ]);
    // No signer is trusted here, so the tree is drawn and the audit does not pass.
    expect(audit).toMatchObject({ code: 1, stdout: expect.stringMatching(/^allowed .* 'write' {2}scope/m) });
  });
});

it("the sidecar serves a caller that speaks the reference's own transport", async () => {
  const ca2a = { ...policy, acceptReferenceCallers: true };
  const stack = await startStack({ gateway: (url) => ({ agents: { demo: { url, ca2a } } }) });
  onTestFinished(() => stack.close());
  const { url } = await sidecarFor(stack.address);
  const sendTask = async (capability: string) => {
    const offer: any = await (await fetch(`${url}/.well-known/ca2a/channel?nonce=n`)).json();
    const sealedPayload = ChannelKey.seal(offer.channel_public_key, Buffer.from('bytes'));
    const statement = { leaf: chain[0]!, capability, recordId: capability, parentRecordHash: null, sealedPayload };
    const metadata = {
      [Key.chain]: chain,
      [Key.capability]: capability,
      [Key.recordId]: capability,
      [Key.parentRecordHash]: null,
      [Key.sealedPayload]: Buffer.from(sealedPayload).toString('base64url'),
      [Key.holderProof]: proveHolder(alice, statement, offer.channel_public_key, offer.challenge),
    };
    const request = { method: 'POST', headers: { 'content-type': 'application/json' } };
    const response = await fetch(`${url}/ca2a/task`, { ...request, body: JSON.stringify({ metadata }) });
    return [response.status, await response.json()];
  };
  const record = { record_id: 'read', record_hash: expect.stringMatching(/^[0-9a-f]{64}$/) };
  const accepted = { accepted: true, granted_capability: 'read', effective_scope: ['read', 'write'], record };
  expect(await sendTask('read')).toMatchObject([200, accepted]);
  expect(JSON.stringify(stack.agent.received)).toContain(Buffer.from('bytes').toString('base64'));
  expect(await sendTask('admin')).toMatchObject([403, { error: { code: 'SCOPE_NOT_PERMITTED', http_status: 403 } }]);
});

it('in passthrough, only middleware in the agent opens the message, also when it has a webhook', async () => {
  const agent = await startGuardedAgent((await callee()).verifier);
  const stack = await startStack({ gateway: { agents: { demo: { url: agent.url, ca2a: { mode: 'passthrough' } } } } });
  onTestFinished(() => stack.close());
  const webhook = createServer((_, response) => response.end()).listen(0, '127.0.0.1');
  await once(webhook, 'listening');
  onTestFinished(() => void webhook.close().closeAllConnections());

  const { send } = await sidecarFor(stack.address, { ...authority, seal: true });
  const taskPushNotificationConfig = { url: `http://127.0.0.1:${(webhook.address() as any).port}/` };
  const answer = await send('for the enclave', { configuration: { taskPushNotificationConfig } });
  expect(answer).toMatchObject({ result: { task: { status: { state: 'TASK_STATE_COMPLETED' } } } });
  expect(JSON.stringify(answer)).not.toContain('for the enclave');
  expect(agent.seen).toMatchObject([{ sealedParts: [{ content: { value: 'for the enclave' } }] }]);
  const { error } = await send('more', { headers: { 'tacet-capability': 'admin' } });
  expect(error.data[0].reason).toBe('SCOPE_NOT_PERMITTED');
});

it('the demo has one onward hop allowed and one refused, and audits them', async () => {
  const log = vi.spyOn(console, 'log').mockImplementation(() => {});
  onTestFinished(() => log.mockRestore());
  await runDelegationDemo();
  const output = log.mock.calls.join('\n');
  expect(output).toContain('A is told: Two flights on Friday. I may not book them.');
  expect(output).toMatch(/^allowed {2}A → B .*\n├─ allowed {2}B → C .*\n└─ REFUSED {2}B → C .*SCOPE_NOT_PERMITTED$/m);
});
