import { readPublished } from '@tacet/gateway/state';
import { addAccount, listAccounts, revokeAccount, updateAccount } from '@tacet/gateway/tokens';
import { flag, integer } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Invocation } from '../command.ts';
import { printJson, table } from '../output.ts';
import { withState } from './state.ts';

/** Not strict, since `--config` names the gateway's own file. */
const schema = z.object({
  scope: z.array(z.string()).optional(),
  quota: integer(0).optional(),
  json: flag.default(false),
});

/** Only `add` may start a gateway's state. Elsewhere a mistyped `--data` would pass for a gateway with no accounts. */
const EXISTING = { create: false };

export async function add(invocation: Invocation): Promise<void> {
  const [name = ''] = invocation.args;
  const { scope: scopes, quota, json } = await invocation.settings(schema);
  const { secret, published } = await withState(invocation, async ({ store }) => ({
    secret: await addAccount(store, name, { scopes, quota }),
    published: await readPublished(store),
  }));
  if (!published) {
    console.error(
      'warning: No gateway has run on this store yet. The account holds only for one with the same --data or --redis.',
    );
  }
  if (json) printJson({ name, secret });
  else console.log(secret);
}

export async function set(invocation: Invocation): Promise<void> {
  const [name = ''] = invocation.args;
  const { scope: scopes, quota } = await invocation.settings(schema);
  if (!scopes && quota === undefined)
    throw new TacetError('CONFIG_ERROR', 'Nothing to change. Give --scope or --quota.');
  await withState(invocation, ({ store }) => updateAccount(store, name, { scopes, quota }), EXISTING);
}

export async function revoke(invocation: Invocation): Promise<void> {
  const [name = ''] = invocation.args;
  await withState(invocation, ({ store }) => revokeAccount(store, name), EXISTING);
  console.error(
    'Revoked. What the account has drawn works until its voucher periods end: this one and the next.\n' +
      "`tacet keys retire` ends them now, along with everyone else's.",
  );
}

export async function list(invocation: Invocation): Promise<void> {
  const { json } = await invocation.settings(schema);
  const accounts = (await withState(invocation, ({ store }) => listAccounts(store), EXISTING)).map(
    ({ createdAt, revokedAt, ...terms }) => ({
      ...terms,
      createdAt: new Date(createdAt).toISOString(),
      revokedAt: revokedAt === undefined ? null : new Date(revokedAt).toISOString(),
    }),
  );
  if (json) return printJson(accounts);
  if (accounts.length === 0) return console.error('No accounts yet. Create one with `tacet account add NAME`.');
  const rows = accounts.map(({ name, scopes, quota, createdAt, revokedAt }) => [
    name,
    scopes.join(','),
    String(quota),
    createdAt.slice(0, 10),
    revokedAt ? `revoked ${revokedAt.slice(0, 10)}` : 'active',
  ]);
  console.log(table([['NAME', 'SCOPES', 'QUOTA', 'CREATED', 'STATUS'], ...rows]));
}
