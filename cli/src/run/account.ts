import { type Account, type Accounts, accountsOf } from '@tacet/gateway/accounts';
import { type Published, readPublished } from '@tacet/gateway/state';
import { flag, integer } from '@tacet/runtime/settings';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Invocation } from '../command.ts';
import { isoDate, printable, printJson, table } from '../output.ts';
import { printWhole } from './print-whole.ts';
import { withState } from './state.ts';

/** Not strict, since `--config` names the gateway's own file. */
const schema = z.object({
  scope: z.array(z.string()).optional(),
  quota: integer(0).optional(),
  json: flag.default(false),
});

/** A mistyped `--data` would pass for a gateway with no accounts, so it must hold a gateway's state already. */
function withAccounts<T>(invocation: Invocation, work: (accounts: Accounts) => Promise<T>): Promise<T> {
  return withState(invocation, (state) => work(accountsOf(state)), { create: false });
}

/** For the commands that create accounts, which may do so before a gateway's first start. */
function withNewAccounts<T>(
  invocation: Invocation,
  scopes: readonly string[] | undefined,
  work: (accounts: Accounts) => Promise<T>,
): Promise<T> {
  return withState(invocation, async (state) => {
    const published = await readPublished(state.store);
    const result = await work(accountsOf(state));
    if (!published) {
      console.error(
        'warning: No gateway has run on this store yet. The account holds only for one with the same --data or --redis.',
      );
    }
    warnOfScopes(published, scopes);
    return result;
  });
}

/** Only a warning, since a scope may be defined after its accounts. */
function warnOfScopes(published: Published | undefined, scopes: readonly string[] = []): void {
  const known = published?.scopes;
  const unknown = known ? [...new Set(scopes)].filter((scope) => !known.includes(scope)) : [];
  if (unknown.length === 0) return;
  const advice = `It has: ${known?.join(', ')}. Define the scope, or change the account with \`tacet account set\`.`;
  console.error(printable(`warning: The gateway has no scope named ${unknown.join(' or ')}. ${advice}`));
}

function printSecret(name: string, secret: string, json: boolean): Promise<void> {
  return printWhole(
    `${json ? printable(JSON.stringify({ name, secret }, null, 2)) : secret}\n`,
    (cause) =>
      `Cannot print the secret (${cause}), and the account has no other. Get one with \`tacet account rotate\`.`,
  );
}

export async function add(invocation: Invocation): Promise<void> {
  const [name = ''] = invocation.args;
  const { scope: scopes, quota, json } = await invocation.settings(schema);
  const secret = await withNewAccounts(invocation, scopes, (accounts) => accounts.add(name, { scopes, quota }));
  await printSecret(name, secret, json);
}

export async function importFile(invocation: Invocation): Promise<void> {
  const { printSecrets, readAccountFile } = await import('./account-csv.ts');
  const { scope, quota } = await invocation.settings(schema);
  const { accounts: rows, place, ignored } = readAccountFile(invocation.args[0] ?? '');
  const filled = rows.map((row) => ({ name: row.name, scopes: row.scopes ?? scope, quota: row.quota ?? quota }));
  const scopes = filled.flatMap((row) => row.scopes ?? []);
  await withNewAccounts(invocation, scopes, (accounts) => accounts.import(filled, { place, save: printSecrets }));
  if (ignored.length > 0) {
    console.error(printable(`warning: Only name, scopes and quota are read. Left out: ${ignored.join(', ')}.`));
  }
  console.error(`Accounts imported: ${rows.length}. Their secrets are not shown again.`);
}

export async function set(invocation: Invocation): Promise<void> {
  const [name = ''] = invocation.args;
  const { scope: scopes, quota } = await invocation.settings(schema);
  if (!scopes && quota === undefined)
    throw new TacetError('CONFIG_ERROR', 'Nothing to change. Give --scope or --quota.');
  await withState(
    invocation,
    async (state) => {
      await accountsOf(state).set(name, { scopes, quota });
      warnOfScopes(await readPublished(state.store), scopes);
    },
    { create: false },
  );
}

export async function rotate(invocation: Invocation): Promise<void> {
  const [name = ''] = invocation.args;
  const { json } = await invocation.settings(schema);
  await printSecret(name, await withAccounts(invocation, (accounts) => accounts.rotate(name)), json);
}

export async function revoke(invocation: Invocation): Promise<void> {
  await withAccounts(invocation, (accounts) => accounts.revoke(invocation.args[0] ?? ''));
  console.error(
    'Revoked. What the account has drawn works until its voucher periods end: this one and the next.\n' +
      "`tacet keys retire` ends them now, along with everyone else's.",
  );
}

export function reinstate(invocation: Invocation): Promise<void> {
  return withAccounts(invocation, (accounts) => accounts.reinstate(invocation.args[0] ?? ''));
}

export async function list(invocation: Invocation): Promise<void> {
  const { json } = await invocation.settings(schema);
  const accounts = await withAccounts(invocation, (each) => each.list());
  if (json) return printJson(accounts.map(withDates));
  if (accounts.length === 0) return console.error('No accounts yet. Create one with `tacet account add NAME`.');
  const now = Date.now();
  const rows = accounts.map(({ name, scopes, quota, createdAt, revokedAt, drawn }) => [
    name,
    scopes.join(','),
    String(quota),
    isoDate(createdAt).slice(0, 10),
    revokedAt === undefined ? 'active' : `revoked ${isoDate(revokedAt).slice(0, 10)}`,
    ...[false, true].map((ahead) =>
      String(drawn.reduce((sum, { start, calls }) => (start > now === ahead ? sum + calls : sum), 0)),
    ),
  ]);
  console.log(table([['NAME', 'SCOPES', 'QUOTA', 'CREATED', 'STATUS', 'DRAWN', 'DRAWN AHEAD'], ...rows]));
}

function withDates({ createdAt, revokedAt, drawn, ...terms }: Account): object {
  return {
    ...terms,
    createdAt: isoDate(createdAt),
    revokedAt: revokedAt === undefined ? null : isoDate(revokedAt),
    drawn: drawn.map((period) => ({ ...period, start: isoDate(period.start), end: isoDate(period.end) })),
  };
}
