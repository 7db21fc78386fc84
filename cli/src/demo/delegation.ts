import { randomUUID } from 'node:crypto';
import { auditRecords, formatTree, GAPS } from '@tacet/ca2a/audit';
import { issueCredential, SigningKey } from '@tacet/ca2a/credentials';
import { nowSeconds } from '@tacet/ca2a/encoding';
import type { SignedRecord } from '@tacet/ca2a/records';
import { type RpcErrorObject, reasonOf } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { Operators } from './operators.ts';

const [PLAN, SEARCH, BOOK] = ['trip:plan', 'flights:search', 'flights:book'];

/** A → B → C on loopback, through real relays, gateways and sidecars, and then the audit with all of them stopped. */
export async function runDelegationDemo(): Promise<void> {
  const operators = new Operators('demo');
  try {
    const keys = {
      root: SigningKey.generate(),
      A: SigningKey.generate(),
      B: SigningKey.generate(),
      C: SigningKey.generate(),
    };
    await runWorkflow(operators, keys).finally(() => operators.stop());
    audit({ B: await operators.recordsOf('B'), C: await operators.recordsOf('C') }, keys);
  } finally {
    await operators.close();
  }
}

type PartyKeys = Record<'root' | 'A' | 'B' | 'C', SigningKey>;

async function runWorkflow(operators: Operators, keys: PartyKeys): Promise<void> {
  const trustedRoots = [keys.root.publicKey];
  const scope = [PLAN, SEARCH, BOOK];
  const credential = issueCredential(keys.root, { subject: keys.A.publicKey, scope, notAfter: nowSeconds() + 3600 });
  const chain = operators.file('chain.json', [credential]);
  console.log('Three operators: A is an assistant, B a trip planner, C an airline. Every call crosses a relay.');
  console.log(`A holds ${scope.join(', ')} from the root, and lets B use only ${SEARCH}.\n`);

  const policyOfC = { trustedRoots, allow: [SEARCH, BOOK], key: operators.save('C', keys.C) };
  const airline = await operators.host('C', policyOfC, async (text, headers) => {
    console.log(`    C's agent is asked "${text}" under ${headers['tacet-capability']}`);
    return 'Two flights on Friday.';
  });

  const keyOfB = operators.save('B', keys.B);
  const sidecarOfB = await operators.sidecar('B', airline, { key: keyOfB });
  const planner = await operators.host('B', { trustedRoots, allow: [PLAN], key: keyOfB }, async (text, headers) => {
    console.log(`  B's agent is asked "${text}" under ${headers['tacet-capability']}`);
    // All that an agent does to delegate: it hands the handle to its sidecar, and names a capability.
    const onward = (capability: string, request: string): Promise<string> => {
      console.log(`  B → C, for ${capability}`);
      const delegation = { 'tacet-delegation': String(headers['tacet-delegation']), 'tacet-capability': capability };
      return send(sidecarOfB, request, delegation);
    };
    const found = await onward(SEARCH, 'Flights to Lisbon?');
    const booked = await onward(BOOK, 'Book the first.').catch((refusal) => {
      console.log(`    C's gateway refuses, and its agent never hears of it: ${messageOf(refusal)}`);
      return 'I may not book them.';
    });
    return `${found} ${booked}`;
  });

  const asA = { key: operators.save('A', keys.A), chain, capability: PLAN, delegate: [SEARCH], seal: true };
  const sidecarOfA = await operators.sidecar('A', planner, asA);
  console.log(`A → B, for ${PLAN}, sealed`);
  console.log(`A is told: ${await send(sidecarOfA, 'Plan a weekend in Lisbon.')}`);
}

function audit(exports: Record<'B' | 'C', SignedRecord[]>, keys: PartyKeys): void {
  const rules = {
    trustedRoots: [keys.root.publicKey],
    trustedSigners: [{ key: keys.B.publicKey }, { key: keys.C.publicKey }],
  };
  const { roots, notChecked } = auditRecords([exports.B, exports.C], rules);
  console.log(
    "\nEverything is stopped. An auditor with B's and C's exports and three public keys rebuilds the calls:\n",
  );
  console.log(formatTree(roots, new Map(Object.entries(keys).map(([name, { publicKey }]) => [publicKey, name]))));
  console.log(`\nNot checked: ${notChecked.map((gap) => GAPS[gap]).join('; ')}.`);

  const edited = exports.C.map((record) => ({ ...record, decision: undefined }));
  try {
    auditRecords([exports.B, edited], rules);
  } catch (fault) {
    if (!(fault instanceof TacetError)) throw fault;
    console.log(`With the refusal edited into an allow, the audit fails: ${fault.code}.`);
    return;
  }
  throw new Error('The audit accepted an edited record.');
}

/** Plain A2A over HTTP, as an agent in any language would send it to its sidecar. */
async function send(sidecar: string, text: string, headers: Record<string, string> = {}): Promise<string> {
  const message = { messageId: randomUUID(), role: 'ROLE_USER', parts: [{ text }] };
  const response = await fetch(sidecar, {
    method: 'POST',
    headers: { 'content-type': 'application/json', 'a2a-version': '1.0', ...headers },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'SendMessage', params: { message } }),
  });
  const { result, error } = (await response.json()) as {
    result?: { message?: { parts: { text: string }[] } };
    error?: RpcErrorObject;
  };
  if (error) throw new Error(`${error.message} [${reasonOf(error)}]`);
  if (!result?.message) throw new Error(`The agent failed: ${JSON.stringify(result)}`);
  return result.message.parts.map((part) => part.text).join('');
}
