import { until } from '../../loadtest/src/rig/processes.ts';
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
