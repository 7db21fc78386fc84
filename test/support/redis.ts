import { Rig } from '../../loadtest/src/rig/index.ts';
import { freePorts } from '../../loadtest/src/rig/loopback.ts';
import { outputOf, until } from '../../loadtest/src/rig/processes.ts';
import { startRedis } from '../../loadtest/src/rig/redis.ts';

export { startRedis };

/** Three primaries with a third of the slots each. `kill` and `restart` act on all of them. */
export async function startRedisCluster() {
  const nodes = await Promise.all([0, 1, 2].map(() => startRedis(['--cluster-enabled', 'yes'])));
  const all = (action) => Promise.all(nodes.map(action));
  const formed = async () => {
    const ok = async (node) => (await node.command('cluster', 'info')).includes('cluster_state:ok');
    if (!(await until(async () => (await all(ok)).every(Boolean), 60_000))) throw new Error('No cluster formed.');
  };
  const starts = [0, 5461, 10_922, 16_384];
  await all(async (node, index) => {
    await node.command('cluster', 'set-config-epoch', index + 1);
    await node.command('cluster', 'addslotsrange', starts[index], starts[index + 1] - 1);
  });
  await all(async (node, index) => {
    const busPort = (await node.command('config', 'get', 'cluster-port')).split('\n')[1];
    await nodes[(index + 1) % 3].command('cluster', 'meet', '127.0.0.1', node.port, busPort);
  });
  await formed();
  return {
    url: `redis+cluster://${nodes.map(({ port }) => `127.0.0.1:${port}`).join(',')}`,
    nodes,
    kill: () => all((node) => node.kill()),
    restart: () => all((node) => node.restart()).then(formed),
    close: () => all((node) => node.close()),
  };
}

/** A primary called `main`, its replica, and three sentinels with a password, of which two make a quorum. */
export async function startRedisSentinel() {
  const rig = new Rig('sentinel');
  const quick = ['--repl-diskless-sync-delay', '0'];
  const primary = rig.own(await startRedis(quick));
  const replica = rig.own(await startRedis([...quick, '--replicaof', '127.0.0.1', String(primary.port)]));
  await until(async () => (await primary.command('info', 'replication')).includes('state=online'), 30_000);
  const start = async (port: number) => {
    const settings = [
      ...[`port ${port}`, 'bind 127.0.0.1', `dir ${rig.dir}`, 'requirepass s/cret'],
      `sentinel monitor main 127.0.0.1 ${primary.port} 2`,
      ...['sentinel down-after-milliseconds main 1000', 'sentinel failover-timeout main 2000'],
    ];
    const command = (...args: string[]) =>
      outputOf(['redis-cli', '-p', String(port), '--no-auth-warning', '-a', 's/cret', 'sentinel', ...args]);
    const ready = async () =>
      /num-other-sentinels\s2/.test(await command('master', 'main')) &&
      /master-link-status\sok/.test(await command('replicas', 'main'));
    const program = await rig.start(['redis-sentinel', rig.file(`${port}.conf`, `${settings.join('\n')}\n`)], ready);
    return { port, command, kill: () => program.stop() };
  };
  const sentinels = await Promise.all((await freePorts(3)).map(start));
  const hosts = sentinels.map(({ port }) => `127.0.0.1:${port}`).join(',');
  const url = `redis+sentinel://${hosts}/main/2?sentinelAuth=s%2Fcret`;
  return { url, primary, replica, sentinels, close: () => rig.close() };
}
