import { randomBytes, randomUUID } from 'node:crypto';
import { Caller, createVerifier, issueCredential, SigningKey } from '@tacet/ca2a';
import { forgetSignatures } from '@tacet/ca2a/credentials';
import { openEmbeddedStore } from '@tacet/gateway/store';
import { type LiveKey, liveKeys, makeTokenKeys, spend } from '@tacet/gateway/tokens';
import type { JsonObject } from '@tacet/shared/a2a';
import { blindSign } from '@tacet/shared/tokens';
import { ownCpu } from '../proc.ts';
import { atLeast, row, under } from '../rows.ts';
import { benchError, type Scenario } from '../scenario.ts';

const SPENDS_IN_FLIGHT = 64;

/** The gateway's token code, run in this process against an embedded store. */
export const tokens: Scenario = async ({ rig, quick }) => {
  const store = await openEmbeddedStore(rig.dir);
  rig.defer(() => store.close());
  const config = { scopes: {} };
  const start = Date.now();
  const period = { start, end: start + 3_600_000, generation: 0, tokenKeys: await makeTokenKeys(config)([]) };
  const keys = liveKeys(config, { periods: [period] }, randomBytes(32).toString('base64url'));
  const [{ key, privateKey, challenge }] = keys as [LiveKey];
  if (!privateKey) throw benchError('The key that was just made has no private half.');
  const sample = randomBytes(256).fill(0, 0, 1);
  const sign = (): void => void blindSign(privateKey, sample);
  const mint = (count: number): Uint8Array[] =>
    key.blind(challenge, count).map(({ request, finalize }) => finalize(blindSign(privateKey, request.blindedMessage)));
  const opening = { minute: 0, agent: 'bench', operation: 'SendMessage', length: 0 } as const;
  let calls = 0;
  const count = quick ? 256 : 2048;
  const spendAll = (stock: Uint8Array[]): Promise<unknown> =>
    Promise.all(
      Array.from({ length: SPENDS_IN_FLIGHT }, async () => {
        for (let credential = stock.pop(); credential; credential = stock.pop())
          await spend({ store, keys, overlapMs: 0 }, { ...opening, credential }, Buffer.from(String(calls++)));
      }),
    );
  await spendAll(mint(count));
  const stock = mint(count);
  const spending = await ownCpu(() => spendAll(stock));
  const signing = await ownCpu(() => Array.from({ length: count }, sign));
  return [
    row('tokens.sign', 'tokens signed a second per core', (count * 1e6) / signing, 'tokens', { target: atLeast(1500) }),
    row('tokens.spend', 'CPU to verify and spend a token', spending / count, 'µs', {
      target: under(150),
      note: `${SPENDS_IN_FLIGHT} in flight`,
    }),
  ];
};

/** The verifier on the third hop of a workflow, run in this process with an allow list. */
export const chain: Scenario = async ({ quick }) => {
  const method = 'SendMessage';
  const root = SigningKey.generate();
  const [first, second, third] = [SigningKey.generate(), SigningKey.generate(), SigningKey.generate()];
  const verifier = await createVerifier({ trustedRoots: [root.publicKey], allow: ['read'] }, { keep: async () => {} });
  const prepare = (caller: Caller, handle?: string): Promise<JsonObject> => {
    const message = { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text: 'hello' }] };
    return caller.prepare({ method, params: { message }, handle }, (nonce) => verifier.offer(nonce));
  };
  const check = async (params: JsonObject): Promise<string> => {
    const allowed = await verifier.check({ method, params });
    if (!allowed) throw benchError('The verifier took a delegated send for a plain one.');
    return allowed.handle;
  };
  const twoHops = async (): Promise<string> => {
    const granted = [issueCredential(root, { subject: first.publicKey, scope: ['read'] })];
    const a = new Caller({ key: first, chain: granted, delegate: ['read'], delegateTo: second.publicKey });
    const b = new Caller({ key: second, delegate: ['read'], delegateTo: third.publicKey });
    return check(await prepare(b, await check(await prepare(a))));
  };

  const count = quick ? 50 : 500;
  const caller = new Caller({ key: third });
  const costMs = async (handles: readonly string[]): Promise<number> => {
    const sends = await Promise.all(handles.map((handle) => prepare(caller, handle)));
    forgetSignatures();
    const micros = await ownCpu(async () => {
      for (const params of sends) await check(params);
    });
    return micros / count / 1000;
  };
  const handles = await Promise.all(Array.from({ length: count }, twoHops));
  const known = new Array<string>(count).fill(await twoHops());
  await costMs(known);
  const measure = 'CPU for a three-hop chain with proof, policy and signed record';
  const options = { target: under(1.5), note: 'with its two signed parent records' };
  return [
    row('chain.new', `${measure}, never seen`, await costMs(handles), 'ms', options),
    row('chain.known', `${measure}, seen before`, await costMs(known), 'ms', options),
  ];
};
