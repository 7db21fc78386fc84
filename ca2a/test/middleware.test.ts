import { SendMessageRequest } from '@a2a-js/sdk';
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from '@a2a-js/sdk/client';
import { describe, expect, it } from 'vitest';
import { recordIn } from '../src/extension.ts';
import { Caller, CHANNEL_PATH, EXTENSION_URI } from '../src/index.ts';
import { startGuardedAgent } from './support/guarded-agent.ts';
import { alice, callee, chain, sendOf } from './support/parties.ts';

async function setUp(transport: any, host = {}) {
  const { verifier, kept } = await callee({}, host);
  const { url, seen } = await startGuardedAgent(verifier);
  const client = await new ClientFactory({ transports: [transport] }).createFromUrl(url);
  const getOffer = async (nonce: string) => (await fetch(`${url}${CHANNEL_PATH}?nonce=${nonce}`)).json();
  const signed = async (capability: string, method: any = 'SendMessage') => {
    const caller = new Caller({ key: alice, chain, capability, seal: true });
    return SendMessageRequest.fromJSON(await caller.prepare({ method, params: sendOf('the secret') }, getOffer));
  };
  return { url, seen, kept, client, signed };
}

describe.each([
  ['JSON-RPC', new JsonRpcTransportFactory()],
  ['HTTP+JSON', new RestTransportFactory()],
])("middleware, called with the SDK's client over %s", (_, transport) => {
  it('gives the executor the grant and the sealed parts, and the caller its record but no plaintext', async () => {
    const { client, signed, seen, kept } = await setUp(transport);
    const task = await client.sendMessage(await signed('read'));
    expect(seen).toMatchObject([{ capability: 'read', sealedParts: [{ content: { value: 'the secret' } }] }]);
    expect({ ...(recordIn(task) as object), chain }).toEqual(kept[0]);
    expect(JSON.stringify(task)).not.toContain('the secret');
  });

  it('guards streams too', async () => {
    const { client, signed, seen } = await setUp(transport);
    const first = async (capability: string) =>
      (await client.sendMessageStream(await signed(capability, 'SendStreamingMessage')).next()).value as any;
    await expect(first('admin')).rejects.toThrow(/not in the effective scope/);
    expect(seen).toEqual([]);
    expect(recordIn((await first('read')).payload.value)).toMatchObject({ receipt: { capability: 'read' } });
  });

  it('keeps plain and refused sends from the executor', async () => {
    const { client, signed, seen } = await setUp(transport);
    await expect(client.sendMessage(SendMessageRequest.fromJSON(sendOf()))).rejects.toThrow(/only sends with a cA2A/);
    await expect(client.sendMessage(await signed('admin'))).rejects.toThrow(/not in the effective scope/);
    expect(seen).toEqual([]);
  });
});

describe('middleware', () => {
  it('declares the extension, and answers a refusal with its code and record', async () => {
    const { url, client, signed } = await setUp(new JsonRpcTransportFactory());
    expect((await client.getAgentCard()).capabilities?.extensions).toMatchObject([
      { uri: EXTENSION_URI, required: true },
    ]);
    const params = SendMessageRequest.toJSON(await signed('admin'));
    const response = await fetch(`${url}/rpc`, {
      method: 'POST',
      headers: { 'content-type': 'application/json', 'a2a-version': '1.0' },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params }),
    });
    const [info] = ((await response.json()) as any).error.data;
    expect(info).toMatchObject({ reason: 'SCOPE_NOT_PERMITTED', domain: 'tacet' });
    expect(JSON.parse(info.metadata.record).decision).toBe('deny');
  });

  it("refuses when the agent cannot store the record, without repeating the agent's error", async () => {
    const keep = () => Promise.reject(new Error('disk /srv/private is full'));
    const { client, signed, seen } = await setUp(new JsonRpcTransportFactory(), { keep });
    await expect(client.sendMessage(await signed('read'))).rejects.toThrow(/^The call could not be recorded\.$/);
    expect(seen).toEqual([]);
  });

  it.each(['', '?nonce=', '?nonce=a&nonce=b', '?nonce=a&x=1', `?nonce=${'a'.repeat(257)}`])(
    'refuses the request for an offer %#',
    async (query) => {
      const { url } = await startGuardedAgent((await callee()).verifier);
      expect((await fetch(url + CHANNEL_PATH + query)).status).toBe(400);
    },
  );
});
