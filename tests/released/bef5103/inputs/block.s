# drywarp schedule examples/block.s
    mul a0, a1, a2
    mul a3, a4, a5
    add t0, a0, a3
    add t0, t2, 1
    add t1, t1, 1
    add a0, a0, 1   # it must stay after the add that reads a0
    add t3, t3, 1
