/** Anchors on an EVM chain: a call of `anchor(bytes32)`, which emits `Anchored(bytes32, address, uint256)`. */
import { setTimeout as sleep } from 'node:timers/promises';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import { parseAs } from '../encoding.ts';

/** argentum's ownerless `AnchorRegistry`, at one address on Arbitrum One, Base and Ink. */
export const ANCHOR_REGISTRY = '0x49fEcA52bC634a9Ab773226D16619deC547794aa';
const SELECTOR = '0xeecdf927';
/** Keccak-256 of `Anchored(bytes32,address,uint256)`. */
const ANCHORED = '0xfe2289542f7a0110ac112c3a4d712afdcaaf2900a1326f4e6f340b563a0e8734';
const MINING = { everyMs: 500, patienceMs: 180_000 };

const hex = (digits: string): z.ZodString =>
  z
    .string()
    .trim()
    .toLowerCase()
    .regex(new RegExp(`^0x[0-9a-f]${digits}$`));
export const evmAddress = hex('{40}');
const quantity = hex('{1,13}').transform(Number);

export const anchorSchema = z.object({
  chain_id: z.coerce.number().int().positive(),
  contract: evmAddress,
  tx_hash: hex('{64}'),
});
export type Anchor = z.output<typeof anchorSchema>;

const receiptSchema = z
  .object({
    status: quantity,
    blockHash: hex('{64}'),
    logs: z.array(z.object({ address: evmAddress, topics: z.array(hex('{64}')), removed: z.boolean().optional() })),
  })
  .nullable();

/** One JSON-RPC call to a node that the verifier trusts. Resolves to its `result`. */
export type Rpc = (method: string, params: unknown[]) => Promise<unknown>;

const invalid = (why: string): TacetError => new TacetError('ANCHOR_INVALID', why);

async function call<S extends z.ZodType>(
  rpc: Rpc,
  schema: S,
  method: string,
  ...params: unknown[]
): Promise<z.output<S>> {
  return parseAs(schema, await rpc(method, params), 'PEER_REFUSED', `The node's answer to ${method}`);
}

/** The node, or a signer in front of it, holds the key of `from`. Resolves once the transaction is in a block. */
export async function sendAnchor(rpc: Rpc, value: Buffer, from: string, contract: string): Promise<Anchor> {
  const chain_id = await call(rpc, quantity, 'eth_chainId');
  // A call to an address with no code succeeds, costs a fee and anchors nothing.
  if ((await call(rpc, hex('*'), 'eth_getCode', contract, 'latest')) === '0x') {
    throw invalid(`Chain ${chain_id} has no contract at ${contract}. Check --rpc, or give --contract.`);
  }
  const transaction = { from, to: contract, data: SELECTOR + value.toString('hex') };
  const tx_hash = await call(rpc, hex('{64}'), 'eth_sendTransaction', transaction);
  const anchor = { chain_id, contract, tx_hash };
  for (
    let waited = 0;
    !(await call(rpc, receiptSchema, 'eth_getTransactionReceipt', tx_hash));
    waited += MINING.everyMs
  ) {
    if (waited > MINING.patienceMs)
      throw invalid(`The transaction is not in a block yet. Once it is, the anchor is ${JSON.stringify(anchor)}.`);
    await sleep(MINING.everyMs);
  }
  await verifyAnchor(rpc, anchor, [value]);
  return anchor;
}

/** Which of `values` is anchored, and the time of its block in Unix milliseconds. The contract's own word on it is not used. */
export async function verifyAnchor(
  rpc: Rpc,
  anchor: Anchor,
  values: readonly Buffer[],
): Promise<{ value: Buffer; time: number }> {
  const { chain_id, contract, tx_hash } = anchor;
  const chain = await call(rpc, quantity, 'eth_chainId');
  if (chain !== chain_id) throw invalid(`The anchor is on chain ${chain_id}, and the node serves chain ${chain}.`);
  const receipt = await call(rpc, receiptSchema, 'eth_getTransactionReceipt', tx_hash);
  if (!receipt) throw invalid(`Chain ${chain} has no transaction ${tx_hash} in any block.`);
  if (receipt.status !== 1) throw invalid(`The transaction ${tx_hash} failed.`);
  const events = receipt.logs.filter(
    ({ address, topics, removed }) => address === contract && topics[0] === ANCHORED && !removed,
  );
  if (events.length === 0) throw invalid(`The transaction ${tx_hash} anchors nothing at ${contract}.`);
  const value = values.find((each) => events.some(({ topics }) => topics[1] === `0x${each.toString('hex')}`));
  if (!value) throw invalid(`The transaction ${tx_hash} anchors another value than the one being verified.`);
  const block = await call(rpc, z.object({ timestamp: quantity }), 'eth_getBlockByHash', receipt.blockHash, false);
  return { value, time: block.timestamp * 1000 };
}
